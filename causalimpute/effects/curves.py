"""Each arm's distribution in the population, and the chance that one arm's outcome is the higher.

All are means of some function of the outcome, or under censoring of its pseudo-values. So they
have design-based errors, like any mean. A beta distribution then keeps the draws within 0 and 1.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from causalimpute.arrays import Array, Stream, generator, psd_root
from causalimpute.design import Design
from causalimpute.design.censoring import FEWEST_AT_RISK, CellCurves
from causalimpute.design.labels import is_among
from causalimpute.design.survival import AS_PRINTED
from causalimpute.display.curves import MOST_CURVES, plot_curves, plot_levels
from causalimpute.display.report import Report
from causalimpute.effects.contrasts import Contrasts
from causalimpute.effects.design_based import MeanEstimates
from causalimpute.effects.quantiles import Distribution, Quantiles
from causalimpute.effects.support import caveat
from causalimpute.estimate import Estimate
from causalimpute.exceptions import CausalImputeError, check_number, listing, unknown
from causalimpute.parallel import serial_blas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_POINTS, _MOST_VALUES = 200, 50_000_000
_FEW_VALUES = 12  # an outcome with no more is shown value by value, as an ordinal one is
_ROWS_FOR_CORRELATIONS = 5000
_GRID = np.arange(1, 20) / 20  # the quantiles at which any other is shown
_SCORES = np.linspace(-6, 6, 49)
_NO_VARIANCE = 1e-20


@dataclass(frozen=True, repr=False, eq=False)
class Curves(Estimate):
    """An `Estimate` at several levels, values or times."""

    whole: str = ""  # its name before any selection or arithmetic
    steps: Sequence[tuple[Array, Array]] = ()  # each arm's Kaplan-Meier curve

    def plot(self, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
        """Bars for levels, or else curves, which for censored times lie over Kaplan-Meier's."""
        along = next((dim for dim in ("level", "value", "time") if dim in self.coords), None)
        if along is None or self.columns.shape[1] > MOST_CURVES * len(self.coords[along]):
            return super().plot(ax, prob=prob)
        frame, axis = self.to_frame(prob), (self.name, self.axis_label, self.null, prob, ax)
        if along == "level":
            return plot_levels(frame, *axis)
        return plot_curves(frame, self.steps if self.name == self.whole else (), *axis)


class ArmCurves(Curves):
    """An `Estimate` for each arm at several levels, values or times, and their `difference`.

    Made by `Results.distribution` and `Results.survival`.
    """

    @property
    def difference(self) -> Estimate:
        """Each arm less control."""
        if "arm" not in self.coords:
            raise CausalImputeError("Take the difference before choosing an arm with sel().")
        arms, coords = self.coords["arm"], dict(self.coords)
        values = self.values[:, 1:] - self.values[:, :1]
        coords["arm"] = arms[1:]
        if len(arms) == 2:
            values, _ = values[:, 0], coords.pop("arm")
        name, label = f"Difference from {arms[0]}", f"effect on {self.axis_label}"
        return Curves(
            values, self.chains, name, coords, label, 0.0, self.note, fit=self.fit, joint=self.joint
        )

    def _report(self) -> Report:
        report = super()._report()
        if "arm" not in self.coords:
            return report
        difference = self.difference
        return replace(report, tables={"By arm": self.table(), difference.name: difference.table()})


@serial_blas()
def distribution(contrasts: Contrasts, quantiles: Quantiles, at: Any) -> ArmCurves:
    design, name = contrasts.design, contrasts.design.outcome
    if at is None and (levels := _levels(contrasts)) is not None:
        shares = _shares(quantiles, np.equal, np.array([*levels.values()]))
        shares /= shares.sum(axis=-1, keepdims=True)
        coords = {"level": pd.Index(list(levels), tupleize_cols=False)}
        return _curves(contrasts, quantiles, shares, coords, "distribution", f"P({name} = level)")
    if at is None:
        found = [own.split(q)[0] for own in quantiles.distributions if own.size for q in _GRID]
        at = np.quantile(found, np.linspace(0, 1, len(_GRID)), method="nearest")
    points = _points("at", _scores_of(design, at))
    shares = np.sort(_shares(quantiles, np.less_equal, points))
    if design.horizon is not None:
        shares[..., points >= design.horizon] = 1
    coords = {"value": pd.Index(points)}
    return _curves(contrasts, quantiles, shares, coords, "distribution", f"P({name} <= value)")


@serial_blas()
def survival(contrasts: Contrasts, quantiles: Quantiles, times: Any) -> ArmCurves:
    rows = contrasts.design.rows
    if (follow_up := rows.follow_up) is None:
        raise CausalImputeError(
            'survival() needs a time to an event: "Surv(time, status) ~ ...". For any other '
            "outcome, use distribution()."
        )
    horizon = follow_up.horizon
    points = _points("times", np.linspace(0, horizon, 21)[1:] if times is None else times)
    points = np.unique(np.where(np.isclose(points, horizon, AS_PRINTED, 0), horizon, points))
    if points[0] < 0 or points[-1] > horizon:
        raise CausalImputeError(
            f"times must lie from 0 to the horizon, {horizon:.7g}; got "
            f"{listing(points[(points < 0) | (points > horizon)])}. By default, horizon= is as "
            "late as follow-up allows."
        )
    shares = -np.sort(-_shares(quantiles, np.greater, points))
    if points[0] == 0 and not follow_up.event[follow_up.time == 0].any():
        shares[..., 0] = 1
    coords = {"time": pd.Index(points)}
    curves = _curves(contrasts, quantiles, shares, coords, "survival", "P(no event yet)")
    if points[-1] > (time := follow_up.well_followed(rows.arm, rows.sizes)):
        thin = (
            f"After time {time:.7g}, censoring leaves an arm fewer than {FEWEST_AT_RISK} units at "
            "risk, and intervals may be too narrow."
        )
        curves = replace(curves, note=f"{curves.note} {thin}".strip())
    if quantiles.domains.labels is not None:
        return curves
    steps = []
    for curve in CellCurves(follow_up, rows.arm, rows.mass).curves.values():
        shown = np.searchsorted(curve.times, horizon, "right")
        heights = np.r_[1, curve.survival[:shown]]
        steps.append((np.r_[0, curve.times[:shown], horizon], np.r_[heights, heights[-1]]))
    return replace(curves, steps=steps)


@serial_blas()
def prob_superior(contrasts: Contrasts, quantiles: Quantiles, versus: Any) -> Estimate:
    """A unit's influence is its place in the other arm's distribution (Brunner and Munzel)."""
    domains, arms, found = quantiles.domains, quantiles.arms, quantiles.distributions
    base, others = contrasts.pair(versus)
    normals = _generator(quantiles).standard_normal((2, quantiles.draws, domains.count, arms))
    chances = []
    for k in others:

        def place(y: Array, cell: int, k: int = k) -> Array:
            subgroup, arm = divmod(cell, arms)
            return _mid_cdf(found[subgroup * arms + (k if arm == base else base)], y)

        means = _estimate(quantiles, quantiles.values_of(place))
        pairs = zip(found[k::arms], found[base::arms])
        weighted = [_mid_cdf(zero, one.y) @ one.weights for one, zero in pairs]
        chance = means.mean[:, k] + 1 - means.mean[:, base] - weighted
        errors = means.errors(normals, _generator(quantiles, 1)) * quantiles.inflation
        shared = means.shared[:, k, k] + means.shared[:, base, base] - 2 * means.shared[:, k, base]
        variance = means.variance[:, k] + means.variance[:, base] + np.maximum(shared, 0)
        size = _sizes(quantiles, means)[:, [k, base]].min(axis=1)
        error = errors[..., k] - errors[..., base]
        chances.append(_beta(chance, variance, size, error, normals[0, ..., k]))
    values, label = np.stack(chances, axis=1), f"chance of the higher {contrasts.design.outcome}"
    estimate = contrasts.by_subgroup(values, domains, "chance of superiority", others, label, 0.5)
    note = caveat(contrasts.design, "ATE", base)
    return replace(estimate, joint=("superiority", estimate.joint), note=note)


def _mid_cdf(distribution: Distribution, y: Array) -> Array:
    return (distribution.cdf(y) + distribution.cdf(y, inclusive=False)) / 2


def _levels(contrasts: Contrasts) -> dict[Any, float] | None:
    """Scores by label, if the outcome is to be shown level by level."""
    design, ranks = contrasts.design, contrasts.model.family.ranks
    if design.outcome_scores or design.outcome_levels:
        return design.outcome_scores or dict(zip(design.outcome_levels, (0.0, 1.0)))
    values = pd.Series(design.rows.y).dropna().unique()
    few = len(values) <= _FEW_VALUES or (ranks is not None and not ranks.is_point.any())
    if not few or design.horizon is not None:
        return None
    return {int(v) if v.is_integer() else v: v for v in np.sort(values).tolist()}


def _scores_of(design: Design, at: Any) -> list[Any]:
    """An ordered outcome's labels may stand for their scores."""
    given, scores = np.ravel(np.array(at, object)).tolist(), design.outcome_scores
    for label in given:
        if scores and isinstance(label, str) and label not in scores:
            raise unknown(f"level of {design.outcome}", label, scores)
    return [scores[v] if is_among(v, scores) else v for v in given]


def _points(name: str, given: Any) -> Array:
    given = np.ravel(np.array(given, object))
    if not 1 <= len(given) <= MAX_POINTS:
        raise CausalImputeError(f"{name} takes from 1 to {MAX_POINTS} numbers, not {len(given):,}.")
    return np.unique([check_number(name, value) for value in given])


def _generator(quantiles: Quantiles, use: int = 0) -> np.random.Generator:
    return generator(quantiles.seed, Stream.BOOTSTRAP, 5, use)


def _estimate(quantiles: Quantiles, values: Array) -> MeanEstimates:
    found, labels = quantiles.estimator.of(values), quantiles.domains.labels
    if (lacking := (found.sampled < 2).any(axis=1)).any():
        where = "" if labels is None else f" in the subgroups {listing(labels[lacking])}"
        raise CausalImputeError(
            f"An arm has fewer than two units or clusters with an outcome{where}, which shows no "
            "distribution. Merge subgroups, or rely on the model with impute(rho).estimand()."
        )
    return replace(found, skewness=0 * found.skewness)  # the beta distribution has its own


def _sizes(quantiles: Quantiles, found: MeanEstimates) -> Array:
    """What each subgroup and arm is worth in independent units, if its outcomes do not tell."""
    kish = np.reshape([own.size for own in quantiles.distributions], found.mean.shape)
    return np.maximum(np.minimum(kish, found.sampled), 1)


def _shares(quantiles: Quantiles, compare: np.ufunc, points: Array) -> Array:
    """The chance that `compare(outcome, point)`: (draws, subgroups, arms, points)."""
    shape = 2, quantiles.draws, quantiles.domains.count, quantiles.arms, len(points)
    if np.prod(shape) > _MOST_VALUES:
        raise CausalImputeError(
            f"Draws by subgroups by arms by points is past the limit of {_MOST_VALUES // 2:,} "
            "values. Ask for fewer points or subgroups, or for fewer draws with thin()."
        )
    rows, estimates, columns = quantiles.domains.design.rows, [], []
    samples = [own[~np.isnan(rows.y[own])] for own in quantiles.members]
    samples = [own[:: len(own) // _ROWS_FOR_CORRELATIONS + 1] for own in samples]
    for point in points:
        values = quantiles.values_of(partial(_compared, compare, point), restrict=False)
        estimates.append(_estimate(quantiles, values))
        columns.append([values[own] for own in samples])
    # The errors at different points are correlated as the units' values are.
    normals = _generator(quantiles).standard_normal(shape)
    for cell, (own, sampled) in enumerate(zip(samples, zip(*columns))):
        covariance = np.cov(sampled, fweights=rows.sizes[own]) + 1e-12 * np.eye(len(points))
        sd, at = np.sqrt(np.diag(covariance)), (..., *divmod(cell, quantiles.arms), slice(None))
        normals[at] = normals[at] @ psd_root(covariance / np.outer(sd, sd))
    shares = np.empty(shape[1:])
    for j, found in enumerate(estimates):
        if not quantiles.estimator.assignment.sampled:  # then a share's variance needs no t
            found = replace(found, dof=np.full(found.dof.shape, 1e9))
        errors = found.errors(normals[..., j], _generator(quantiles, 1)) * quantiles.inflation
        variance = found.variance + np.diagonal(found.shared, axis1=1, axis2=2)
        # A curve at 0 or 1 shows no variance, and is only as sure as the units followed so far.
        followed = np.where(variance > _NO_VARIANCE, 1, quantiles.followed(points[j]))
        size = np.maximum(_sizes(quantiles, found) * followed, 1)
        shares[..., j] = _beta(found.mean, variance, size, errors, normals[0, ..., j])
    return shares


def _compared(compare: np.ufunc, point: float, y: Array, cell: int) -> Array:
    return compare(y, point)


def _beta(share: Array, variance: Array, size: Array, errors: Array, spare: Array) -> Array:
    """Draws of a share with this variance, ordered like `errors`, or if it has none like `spare`.

    They are the beta distribution of as many independent units as give that variance (Korn and
    Graubard). Jeffreys' half a unit on each side fades as the side gains units of its own, which
    leaves the estimate as the mean.
    """
    share = np.clip(share, 0, 1)
    units = (share * (1 - share) + 1 / size) / (variance + 1 / size**2)
    a, b = (side + np.exp(-side / 4) / 2 for side in (units * share, units * (1 - share)))
    z = np.where(
        variance > _NO_VARIANCE, errors / np.sqrt(np.maximum(variance, _NO_VARIANCE)), spare
    )
    table = special.betaincinv(a.reshape(-1, 1), b.reshape(-1, 1), special.ndtr(_SCORES))
    table = special.logit(np.clip(table, 1e-300, 1 - 1e-16))
    columns = [np.interp(at, _SCORES, row) for at, row in zip(z.reshape(len(z), -1).T, table)]
    return special.expit(np.transpose(columns)).reshape(z.shape)


def _curves(
    contrasts: Contrasts,
    quantiles: Quantiles,
    shares: Array,
    along: dict[str, pd.Index],
    name: str,
    label: str,
) -> ArmCurves:
    values, arms = shares.swapaxes(1, 2), list(range(quantiles.arms))
    plain = contrasts.by_subgroup(values, quantiles.domains, name, arms, label, None, **along)
    joint = name, plain.joint, *(tuple(points) for points in along.values())
    return ArmCurves(
        **vars(replace(plain, joint=joint, note=caveat(contrasts.design, "ATE"))), whole=plain.name
    )
