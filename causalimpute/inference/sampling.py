"""Choose a sampler for each part of a model, and run it."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from causalimpute.arrays import Array, Stream, generator
from causalimpute.exceptions import CausalImputeError, check_choice, check_count, check_probability
from causalimpute.inference.direct import obstacle, sample_direct
from causalimpute.inference.nuts import sample_nuts
from causalimpute.posterior import Run, Settings
from causalimpute.spec import Regression

MAX_DRAWN_VALUES = 500_000_000


def check_settings(settings: Settings) -> Settings:
    check_count("draws", settings.draws)
    check_count("chains", settings.chains)
    check_choice("sampler", settings.sampler, ["auto", "direct", "nuts"])
    if settings.tune is not None:
        check_count("tune", settings.tune, least=10)
    if settings.target_accept is not None:
        check_probability("target_accept", settings.target_accept)
    return settings


def sample(regressions: Sequence[Regression], settings: Settings, progressbar: bool) -> Run:
    """The parts share no parameter, so each is drawn alone. Needs no design, and pickles small."""
    samplers = [_choose(regression, settings) for regression in regressions]
    label = "Sampling" if progressbar else None
    values: dict[str, Array] = {}
    statistics: dict[str, Array] = {}
    for i, (regression, sampler) in enumerate(zip(regressions, samplers)):
        common = regression, settings.draws, settings.chains
        rng = generator(settings.seed, Stream.SAMPLER, i)
        if sampler == "direct":
            drawn, stats = sample_direct(*common, rng, label)
        else:
            drawn, stats = sample_nuts(*common, rng, label, settings.tune, settings.target_accept)
        values |= {regression.part.prefix + n: np.ascontiguousarray(v) for n, v in drawn.items()}
        stats["diverging"] = stats["diverging"] | statistics.get("diverging", False)
        statistics |= stats
    return Run(values, statistics, " + ".join(dict.fromkeys(samplers)), settings)


def check_size(regression: Regression, settings: Settings) -> None:
    size = regression.size
    if size * settings.draws * settings.chains > MAX_DRAWN_VALUES:
        raise CausalImputeError(
            f"{settings.draws * settings.chains:,} draws of {size:,} parameters is past the limit "
            f"of {MAX_DRAWN_VALUES:,} values. Ask for fewer draws."
        )


def _choose(regression: Regression, settings: Settings) -> str:
    check_size(regression, settings)
    reason = obstacle(regression)
    if reason and settings.sampler == "direct":
        raise CausalImputeError(
            f'The direct sampler cannot fit this model: {reason}. Use sampler="auto" or "nuts".'
        )
    return "nuts" if reason or settings.sampler == "nuts" else "direct"
