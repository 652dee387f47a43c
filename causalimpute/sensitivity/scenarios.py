"""Named sets of priors: the user's, a standard few, or a grid."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.compliance.spec import StrataSpec
from causalimpute.design import Design
from causalimpute.design.r_factors import sums
from causalimpute.exceptions import CausalImputeError, check_number, listing
from causalimpute.inference.approximation import refuse_improper
from causalimpute.priors import Prior
from causalimpute.spec import PriorsArgument, Regression, Spec

MAX_SCENARIOS = 10_000
_TIGHTER = 0.2  # of the default priors' width
# A sceptic expects an effect of a tenth of the outcome's SD, which is this share of the default
# width. Where a relative change has meaning, they also expect it to be no more than about 10%.
_SCEPTICAL, _SCEPTICAL_LIFT = 0.03, 0.1

type _Path = tuple[Any, ...]  # the keys down to a prior, then the name of its parameter


@dataclass(frozen=True, repr=False, eq=False)
class PriorGrid(Mapping[str, PriorsArgument]):
    """Scenarios by name, which also know their place on a grid. Made by `prior_grid`."""

    scenarios: dict[str, PriorsArgument]
    points: pd.DataFrame  # a row for each scenario, a column for each hyperparameter

    def __getitem__(self, name: str) -> PriorsArgument:
        return self.scenarios[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.scenarios)

    def __len__(self) -> int:
        return len(self.scenarios)

    def __repr__(self) -> str:
        return f"PriorGrid of {len(self):,} scenarios over {' and '.join(self.points.columns)}"


def prior_grid(priors: Mapping[str, Any]) -> PriorGrid:
    """Scenarios for `Results.prior_sensitivity` that vary one or two hyperparameters.

    Parameters
    ----------
    priors
        As for `Model`, with a list of values in place of each number to vary. Two lists are
        crossed. They may belong to different priors.

    Examples
    --------
    >>> grid = ci.prior_grid({"treat": ci.Prior("Normal", mu=0, sigma=[100, 1000])})
    >>> list(grid)
    ['treat.sigma=100', 'treat.sigma=1000']
    >>> grid["treat.sigma=100"]
    {'treat': Normal(mu=0, sigma=100)}
    """
    axes = dict(_axes(priors, ())) if isinstance(priors, Mapping) else {}
    if len(axes) not in (1, 2):
        raise CausalImputeError(
            "prior_grid needs a list for one or two hyperparameters, as "
            f'{{"treat": ci.Prior("Normal", mu=0, sigma=[100, 1000])}}; found {len(axes)}.'
        )
    _check_count(math.prod(map(len, axes.values())))
    columns = [".".join(map(str, path)) for path in axes]
    points = list(itertools.product(*axes.values()))
    scenarios: dict[str, PriorsArgument] = {}
    for point in points:
        name = ", ".join(f"{column}={value:.6g}" for column, value in zip(columns, point))
        if name in scenarios:
            raise CausalImputeError(f"The grid has {name} twice. Remove the repeated value.")
        scenarios[name] = _at(priors, (), dict(zip(axes, point)))
    return PriorGrid(scenarios, pd.DataFrame(points, columns=columns))


def _axes(priors: Mapping[str, Any], path: _Path) -> Iterator[tuple[_Path, list[float]]]:
    for key, prior in priors.items():
        if isinstance(prior, Mapping):
            yield from _axes(prior, (*path, key))
        for name, values in prior.params.items() if isinstance(prior, Prior) else ():
            if np.iterable(values) and not isinstance(values, str):
                some = itertools.islice(values, MAX_SCENARIOS + 1)  # enough to refuse
                numbers = [check_number(f"Each {name} of {key!r}", value) for value in some]
                yield (*path, key, name), numbers


def _at(node: Any, path: _Path, point: Mapping[_Path, float]) -> Any:
    if isinstance(node, Mapping):
        return {key: _at(value, (*path, key), point) for key, value in node.items()}
    if isinstance(node, Prior):
        return Prior(node.name, **{k: point.get((*path, k), v) for k, v in node.params.items()})
    return node


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_SCENARIOS:
        raise CausalImputeError(f"Give from 1 to {MAX_SCENARIOS:,} scenarios, not {count:,}.")


def check_scenarios(scenarios: Any) -> Mapping[Any, PriorsArgument]:
    example = '{"sceptical": {"treat": ci.Prior("Normal", mu=0, sigma=1)}, "flat": "flat"}'
    if not isinstance(scenarios, Mapping):
        raise CausalImputeError(f"scenarios maps names to sets of priors, as {example}.")
    if bare := [name for name, priors in scenarios.items() if isinstance(priors, Prior)]:
        raise CausalImputeError(
            f"The scenario {listing(bare)} is one Prior, not a set of them. Name the set and "
            f"each prior's parameter, as {example}, or build the scenarios with ci.prior_grid()."
        )
    _check_count(len(scenarios))
    return scenarios


def standard_scenarios(spec: Spec) -> tuple[dict[str, PriorsArgument], list[str]]:
    """Scenarios that suit any model whatever its units, and notes that say what they are."""
    if isinstance(spec, StrataSpec):
        return _strata_scenarios(spec)
    design = spec.design
    roles = np.array(design.roles)
    # Without centring, no one coefficient is the effect, so all that carry it are shrunk.
    effect = roles == "treatment" if design.centered else np.ptp(design.maps, axis=0).any(axis=0)

    def narrowed(chosen: Array, by_part: Sequence[Prior]) -> dict[str, Any]:
        priors: dict[str, Any] = {}
        for regression, prior in zip(spec.regressions, by_part):
            # Backticks, since a column may share its name with a key such as "sigma".
            names = [f"`{name}`" for name in itertools.compress(design.coefs, chosen)]
            own = dict.fromkeys(names, prior)
            part = regression.part.prefix.rstrip("_")
            priors |= {part: own} if part else own
        return priors

    sceptical, beliefs = zip(*(_sceptic(design, regression) for regression in spec.regressions))
    scenarios: dict[str, PriorsArgument] = {
        "fitted": None,
        "flat": "flat",
        "default": "default",
        "tighter": narrowed(
            roles != "intercept", [Prior("Default", width=_TIGHTER)] * len(beliefs)
        ),
        "sceptical": narrowed(effect, sceptical),
    }
    notes = [
        f"tighter: the default priors of the effect and the slopes, at {_TIGHTER:.0%} of their "
        "width.",
        f"sceptical: the effect is normal, with mean 0 and SD {' and '.join(beliefs)}.",
    ]
    flat = spec.with_priors("flat")
    if _priors_of(spec) in (_priors_of(spec.with_priors("default")), _priors_of(flat)):
        del scenarios["fitted"]
    try:
        for regression in flat.regressions:
            refuse_improper(regression)
    except CausalImputeError:
        del scenarios["flat"]
        notes.append("Flat priors are left out: they give no posterior here (separation).")
    return scenarios, notes


def _strata_scenarios(spec: StrataSpec) -> tuple[dict[str, PriorsArgument], list[str]]:
    """Those of the compliers' regression; and without exclusion, of the others' effects."""
    scenarios, notes = standard_scenarios(spec.components["complier"])
    scenarios.pop("flat", None)
    notes.append(
        'These are the compliers\' priors. They reach cace("conditional") and finite-sample '
        "effects, and not what rests on the design."
    )
    if not spec.exclusion:
        for name, width in (("small direct effects", 0.03), ("large direct effects", 1.0)):
            own = {spec.design.treatment: Prior("Default", width=width)}
            scenarios[name] = dict.fromkeys(spec.family.strata[1:], own)
        notes.append("small and large direct effects: a tenth and thrice the default's width.")
    return scenarios, notes


def _sceptic(design: Design, regression: Regression) -> tuple[Prior, str]:
    """The prior of the coefficients that carry the effect, and the effect's SD in words."""
    contrast = design.maps[1, 0] - design.maps[0, 0]  # the average effect, in the coefficients
    default = float(np.linalg.norm(np.linalg.solve(regression.coefficients.root.T, contrast)))
    sd, scale = _SCEPTICAL * default, regression.part.scale
    if scale != "outcome":
        sd, why = min(sd, _SCEPTICAL_LIFT), f" on the {scale} scale"
    else:
        lift = _SCEPTICAL_LIFT * float(sums(design.factors)[0, -1] / design.counts[0, 0])
        why = ", about a tenth of the outcome's SD"
        if 0 < lift < sd and _never_negative(design):
            sd, why = lift, f", which is {_SCEPTICAL_LIFT:.0%} of the control arm's mean"
    prior = (
        Prior("Normal", mu=0, sigma=sd) if design.centered else Prior("Default", width=sd / default)
    )
    return prior, f"{float(f'{sd:.3g}'):,g}{why}"


def _never_negative(design: Design) -> bool:
    """False too for a saved fit of a Dask frame, which has no rows to tell by."""
    source = design.source
    return source is not None and not source.reduce(lambda rows, _: (rows.y < 0).any(), any)


def _priors_of(spec: Spec) -> list[tuple[Prior, ...]]:
    coefficients = [r.coefficients.priors for r in spec.regressions]
    coefficients.append(tuple(effect.prior for effect in spec.effect_priors))
    return coefficients + [s.priors for r in spec.regressions for s in r.scalars.values()]
