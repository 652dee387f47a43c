"""Draws that the user made from `Model.pymc_model`, once they are known to be of this model."""

from typing import Any

import numpy as np

from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError, listing
from causalimpute.inference.datatree import EFFECT, values_from
from causalimpute.inference.nuts import STATISTICS
from causalimpute.inference.variables import kept_variables
from causalimpute.parallel import pytensor_lock
from causalimpute.posterior import Run, Settings
from causalimpute.spec import Spec

_COMPARED = 8  # draws at which the sampler's log density is compared with the model's
_ADVICE = (
    "Sample this Model's own pymc_model, adding any potential or evidence to it in place and "
    "keeping every variable. For any other model, use ci.from_pymc(model, idata, treatment=...)."
)


def run_from(spec: Spec, original: Any, sampled: Any, idata: Any, seed: int) -> Run:
    """The draws in `idata`. `sampled` is the user's copy of `original`, perhaps changed."""
    if "posterior" not in getattr(idata, "children", ()):
        raise CausalImputeError(
            "results_from needs a DataTree with a posterior, as pm.sample gives."
        )
    draws = idata["posterior"]
    _check_data(spec, idata)
    _check_variables(spec, sampled, draws)
    changed = _has_added_evidence(original, sampled, idata)
    stats = _sample_stats(idata)
    settings = Settings(draws.sizes["draw"], draws.sizes["chain"], seed)
    statistics = {name: np.array(stats[name]).ravel() for name in STATISTICS if name in stats}
    statistics.setdefault("diverging", np.zeros(settings.draws * settings.chains, bool))
    return Run(values_from(spec, draws), statistics, "user", settings, changed)


def _check_variables(spec: Spec, sampled: Any, draws: Any) -> None:
    for name, coords in kept_variables(spec).items():
        dims = ("chain", "draw", *coords)
        matches = name in draws and set(draws[name].dims) == set(dims)
        if not matches or any(_text(draws[d].values) != _text(coords[d]) for d in coords):
            raise CausalImputeError(
                f"The posterior has no variable {name!r} with this model's dimensions {dims} "
                f"and labels. {_ADVICE}"
            )
    known = {EFFECT, *sampled.named_vars, *(value.name for value in sampled.value_vars)}
    if foreign := [name for name in draws.data_vars if name not in known]:
        raise CausalImputeError(
            f"The posterior has {listing(foreign)}, which this Model's pymc_model lacks, so the "
            f"draws seem to be of a different model. {_ADVICE}"
        )


def _check_data(spec: Spec, idata: Any) -> None:
    """Refuse other outcomes, and these outcomes under a distribution of the user's."""
    y = spec.design.rows.recorded
    y = y[~np.isnan(y)]
    for name, observed in _observed(idata).items():
        same = np.array_equal(observed, y)
        if name == "y" and not same:
            raise CausalImputeError("These draws were sampled from other data than this Model's.")
        if name != "y" and same:
            raise _changed_likelihood(f"{name!r} gives the outcome another distribution")


def _has_added_evidence(original: Any, sampled: Any, idata: Any) -> bool:
    """Whether the draws reflect additions to the model. Any other change is refused."""
    potentials = sampled.potentials[len(original.potentials) :]
    added = bool(potentials or sampled.observed_RVs[1:] or set(_observed(idata)) - {"y"})
    fits = _fits_log_density(sampled, idata)
    if fits is False and _fits_log_density(original, idata):
        return False  # they were drawn before the model was changed
    if "y" not in sampled.named_vars or not _same_likelihood(original, sampled, idata):
        raise _changed_likelihood("its likelihood or its data were changed")
    if fits is False:
        raise CausalImputeError(
            "The log densities that the sampler recorded are not those of this Model's pymc_model, "
            f"so the draws are of a model with another likelihood or other priors. {_ADVICE}"
        )
    return added


def _fits_log_density(model: Any, idata: Any) -> bool | None:
    """Whether the sampler's record is this model's density up to a constant; None if unknown."""
    stats = _sample_stats(idata)
    name = next((name for name in ("lp", "logp") if name in stats), None)
    draws, free = _first_draws(idata), [rv.name for rv in model.free_RVs]
    # With a discrete variable, steps alternate and the record is from between them.
    if name is None or model.discrete_value_vars or not set(free) <= set(draws):
        return None
    stats = stats.sel(chain=draws["chain"], draw=draws["draw"])
    recorded = stats[name].values.ravel()
    # Plain HMC records the density of its proposal, even if it then stays where it was.
    moved = stats["accepted"].values.ravel() if "accepted" in stats else np.ones(len(recorded))
    if (moved := moved > 0).sum() < 2:
        return None
    ours = _log_densities(model, draws)
    # Some samplers record the potential energy, which is its negative.
    gap = min(np.ptp((ours - recorded)[moved]), np.ptp((ours + recorded)[moved]))
    return bool(gap < 1e-3 + 1e-6 * np.abs(ours).max())


def _log_densities(model: Any, draws: Any) -> Array:
    """At each draw of the first chain, on the unconstrained scale that samplers work on."""
    import pytensor

    unconstrained = {}
    for rv in model.free_RVs:
        transform = model.rvs_to_transforms[rv]
        value = rv if transform is None else transform.forward(rv, *rv.owner.inputs)
        unconstrained[model.rvs_to_values[rv].name] = value
    with pytensor_lock:
        point_at = pytensor.function(model.free_RVs, list(unconstrained.values()), "FAST_COMPILE")
        logp = model.compile_logp(mode="FAST_COMPILE")
    series = [draws[rv.name].values[0] for rv in model.free_RVs]
    return np.array([logp(dict(zip(unconstrained, point_at(*draw)))) for draw in zip(*series)])


def _same_likelihood(original: Any, sampled: Any, idata: Any) -> bool:
    """Whether both models give each outcome the same density, at one draw."""
    from pymc.model.transform.conditioning import remove_value_transforms

    draws, densities = _first_draws(idata), []
    if not all(rv.name in draws for rv in original.free_RVs):
        return sampled["y"] in sampled.observed_RVs
    for model in map(remove_value_transforms, (original, sampled)):
        graph = model.logp(vars=[model["y"]], sum=False)[0]
        point = {v: draws[v.name].values[0, 0] for v in model.value_vars if v.name in draws}
        with pytensor_lock:
            densities.append(graph.eval(point, mode="FAST_COMPILE", on_unused_input="ignore"))
    return densities[0].shape == densities[1].shape and np.allclose(*densities)


def _first_draws(idata: Any) -> Any:
    draws = idata["posterior"].to_dataset().transpose("chain", "draw", ...)
    return draws.isel(chain=[0], draw=slice(_COMPARED))


def _sample_stats(idata: Any) -> Any:
    return idata["sample_stats"] if "sample_stats" in idata.children else {}


def _observed(idata: Any) -> Any:
    return idata["observed_data"].data_vars if "observed_data" in idata.children else {}


def _changed_likelihood(how: str) -> CausalImputeError:
    return CausalImputeError(
        f"These draws are not of this Model: {how}, and imputation would still use the formula "
        "and the family. Pass family= a ci.Likelihood of your own, or use "
        "ci.from_pymc(model, idata, treatment=...), which imputes from the model as you wrote it."
    )


def _text(labels: Any) -> list[str]:
    return [str(label) for label in labels]
