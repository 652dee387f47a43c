"""Family, resolved priors and draws as manifest entries. The keys are the file format."""

from collections.abc import Iterable
from dataclasses import replace

from causalimpute.design import Design
from causalimpute.exceptions import CausalImputeError
from causalimpute.families import Family, as_family, is_named
from causalimpute.families.ranks import Ranks
from causalimpute.posterior import Posterior, Run, Settings
from causalimpute.priors import Prior, checked
from causalimpute.spec import Coefficients, Regression, Scalars, Spec
from causalimpute.spec.effect_priors import EffectPrior
from causalimpute.spec.regression import restore_regression
from causalimpute.storage import surfaces
from causalimpute.storage.container import Arrays, Json
from causalimpute.storage.scalars import decode, encode

_RANKS = ("values", "edges", "knots")


def write(posterior: Posterior, arrays: Arrays) -> Json:
    spec, run, settings = posterior.spec, posterior.run, posterior.run.settings
    return {
        "family": spec.family.name,
        "own_family": not is_named(spec.family),
        "family_is_default": spec.family_is_default,
        "ranks": spec.family.ranks and _write_ranks(spec.family.ranks, arrays),
        "variance": spec.variance,
        "parts": {r.part.prefix: _write_regression(r, arrays) for r in spec.regressions},
        "effect_priors": [
            vars(effect) | {"prior": _write_priors([effect.prior])} for effect in spec.effect_priors
        ],
        "run": {
            "sampler": run.sampler,
            "changed_model": run.changed_model,
            "values": {n: arrays.put(f"draws_{n}", v) for n, v in run.values.items()},
            "statistics": {n: arrays.put(f"stats_{n}", v) for n, v in run.statistics.items()},
        },
        "settings": {
            "draws": encode(settings.draws),
            "chains": encode(settings.chains),
            "seed": settings.seed,
            "sampler": settings.sampler,
            "tune": encode(settings.tune),
            "target_accept": encode(settings.target_accept),
        },
    }


def read(manifest: Json, design: Design, arrays: Arrays, family: Family | None = None) -> Posterior:
    """A file holds no code, so a `family` of the user's own must be given again."""
    family, run, asked = _read_family(manifest, family), manifest["run"], manifest["settings"]
    if (entry := manifest.get("ranks")) is not None:
        outcomes, edges, knots = (arrays[entry[name]] for name in _RANKS)
        ranks = Ranks(outcomes, edges, knots, design.horizon is not None, entry["unit"])
        family = replace(family, ranks=ranks)  # type: ignore[type-var]
    regressions = _read_regressions(manifest["parts"], design, family, arrays)
    settings = Settings(
        draws=asked["draws"],
        chains=asked["chains"],
        seed=asked["seed"],
        sampler=asked["sampler"],
        tune=asked["tune"],
        target_accept=asked["target_accept"],
    )
    values, statistics = (
        {name: arrays[stored] for name, stored in run[key].items()}
        for key in ("values", "statistics")
    )
    family_is_default = manifest.get("family_is_default", False)  # format 1 did not record it
    effects = tuple(
        EffectPrior(**entry | {"prior": _read_priors(entry["prior"])[0]})
        for entry in manifest.get("effect_priors", ())
    )
    return Posterior(
        Spec(design, family, manifest["variance"], regressions, family_is_default, effects),
        Run(values, statistics, run["sampler"], settings, run.get("changed_model", False)),
    )


def _write_ranks(ranks: Ranks, arrays: Arrays) -> Json:
    stored = {name: arrays.put(f"ranks_{name}", getattr(ranks, name)) for name in _RANKS}
    return stored | {"unit": ranks.unit}


def _read_family(manifest: Json, given: Family | None) -> Family:
    name = manifest["family"]
    if given is None and manifest.get("own_family", False):
        raise CausalImputeError(
            f"This fit has a family of your own, {name!r}, and a file holds no code. Pass the same "
            "family again, as ci.load(path, family=MyFamily())."
        )
    family = as_family(name if given is None else given)
    if family.name != name:
        raise CausalImputeError(f"This fit has the family {name!r}, not {family.name!r}.")
    return family


def _write_regression(regression: Regression, arrays: Arrays) -> Json:
    prefix, coefficients = regression.part.prefix, regression.coefficients
    return {
        "factors": arrays.put(f"{prefix}response_factors", regression.factors),
        "priors": _write_priors(coefficients.priors),
        "prior_mean": arrays.put(f"{prefix}prior_mean", coefficients.mean),
        "prior_root": arrays.put(f"{prefix}prior_root", coefficients.root),
        "surfaces": [
            surfaces.write(t.surface, prefix + t.name, arrays) for t in regression.surfaces
        ],
        "scalars": {
            name: {
                "labels": scalars.labels,
                "priors": _write_priors(scalars.priors),
                "defaults": _write_priors(scalars.defaults),
                "lower": encode(scalars.lower),
                "flat_is_proper": scalars.flat_is_proper,
            }
            for name, scalars in regression.scalars.items()
        },
    }


def _read_regressions(
    entries: Json, design: Design, family: Family, arrays: Arrays
) -> tuple[Regression, ...]:
    regressions = []
    for part in family.parts:
        entry = entries[part.prefix]
        coefficients = Coefficients(
            _read_priors(entry["priors"]), arrays[entry["prior_mean"]], arrays[entry["prior_root"]]
        )
        scalars = {
            name: Scalars(
                tuple(s["labels"]),
                _read_priors(s["priors"]),
                _read_priors(s["defaults"]),
                decode(s["lower"]),
                s["flat_is_proper"],
            )
            for name, s in entry["scalars"].items()
        }
        factors = arrays[entry["factors"]]
        found = tuple(surfaces.read(own, arrays) for own in entry.get("surfaces", ()))
        regressions.append(
            restore_regression(design, family, part, factors, coefficients, scalars, found)
        )
    return tuple(regressions)


def _write_priors(priors: Iterable[Prior]) -> Json:
    return [[prior.name, {key: encode(v) for key, v in prior.params.items()}] for prior in priors]


def _read_priors(entries: Json) -> tuple[Prior, ...]:
    priors = tuple(
        Prior(name, **{key: decode(v) for key, v in params.items()}) for name, params in entries
    )
    # A prior's name picks the PyMC attribute that is called, so a file may not name just any.
    for prior in set(priors):
        checked(prior, "a saved parameter")
    return priors
