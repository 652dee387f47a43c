"""Choose a sampler for each part of a model, and run it."""

from dataclasses import replace
from functools import partial

import numpy as np

from causalimpute.arrays import Array, Stream, generator
from causalimpute.exceptions import CausalImputeError, check_choice, check_count, check_probability
from causalimpute.inference.direct import DIRECT
from causalimpute.inference.general import sample_pymc_model
from causalimpute.inference.gibbs import GIBBS, refuse_other_samplers
from causalimpute.inference.glm import GLM, draw_or_refuse
from causalimpute.inference.nuts import NUTS
from causalimpute.inference.probit import PROBIT
from causalimpute.inference.reweighting import sample_reweighted
from causalimpute.inference.sampler import Declined, Draws, cannot_fit
from causalimpute.posterior import Run, Settings
from causalimpute.spec import Regression, Spec

MAX_DRAWN_VALUES = 500_000_000
SAMPLERS = (DIRECT, GLM, PROBIT, GIBBS, NUTS)  # as "auto" tries them, before the PyMC model itself


def check_settings(settings: Settings) -> Settings:
    check_count("draws", settings.draws)
    check_count("chains", settings.chains)
    check_choice("sampler", settings.sampler, ["auto", *(s.name for s in SAMPLERS), "pymc"])
    if settings.tune is not None:
        check_count("tune", settings.tune, least=10)
    if settings.target_accept is not None:
        check_probability("target_accept", settings.target_accept)
    return settings


def sample(spec: Spec, settings: Settings, progressbar: bool) -> Run:
    """Draw each part alone, since they share no parameter, or else sample the PyMC model whole."""
    for regression in spec.regressions:
        check_size(regression, settings)
        refuse_other_samplers(regression, settings)
    if spec.indirect_priors and settings.sampler != "pymc":
        return sample_reweighted(spec, settings, partial(sample, progressbar=progressbar))
    label = "Sampling" if progressbar else None
    values: dict[str, Array] = {}
    statistics: dict[str, Array] = {}
    names = []
    for i, regression in enumerate(spec.regressions):
        if (found := _sample_part(regression, i, settings, label)) is None:
            rng = generator(settings.seed, Stream.SAMPLER, i)
            return Run(*sample_pymc_model(spec, settings, rng, label), "pymc", settings)
        name, (drawn, stats) = found
        names.append(name)
        values |= {regression.part.prefix + n: np.ascontiguousarray(v) for n, v in drawn.items()}
        # A draw is as bad as its worst part.
        stats["diverging"] = stats["diverging"] | statistics.get("diverging", False)
        stats["acceptance_rate"] = np.minimum(
            stats["acceptance_rate"], statistics.get("acceptance_rate", 1.0)
        )
        statistics |= stats
    return Run(values, statistics, " + ".join(dict.fromkeys(names)), settings)


def portable(spec: Spec, settings: Settings) -> Spec:
    """The least of `spec` that `sample` needs, to send to another process: rarely its rows."""
    if spec.indirect_priors:  # an effect is an average over the rows
        return replace(spec, design=replace(spec.design, encoder=None))
    general = settings.sampler == "pymc" or any(NUTS.obstacle(r) for r in spec.regressions)
    rows = spec.design.in_memory if general else None
    return replace(spec, design=replace(spec.design, in_memory=rows, encoder=None, partitions=None))


def check_size(regression: Regression, settings: Settings) -> None:
    size = regression.size
    if size * settings.draws * settings.chains > MAX_DRAWN_VALUES:
        raise CausalImputeError(
            f"{settings.draws * settings.chains:,} draws of {size:,} parameters is past the limit "
            f"of {MAX_DRAWN_VALUES:,} values. Ask for fewer draws."
        )


def _sample_part(
    regression: Regression, part: int, settings: Settings, label: str | None
) -> tuple[str, Draws] | None:
    """The name and draws of the first sampler that can; None leaves it to the PyMC model."""
    if regression.cells.sampled_from is not None:
        rng = generator(settings.seed, Stream.SAMPLER, part)
        return GLM.name, draw_or_refuse(regression, settings, rng, label)
    for sampler in SAMPLERS:
        if settings.sampler not in ("auto", sampler.name):
            continue
        if (reason := sampler.obstacle(regression)) is None:
            # A fresh stream, so that an earlier sampler's attempt does not change these draws.
            rng = generator(settings.seed, Stream.SAMPLER, part)
            try:
                return sampler.name, sampler.draw(regression, settings, rng, label)
            except Declined as declined:
                reason = str(declined)
        if settings.sampler not in ("auto", "nuts"):  # the PyMC model is sampled by NUTS too
            raise cannot_fit(sampler.name, reason)
    return None
