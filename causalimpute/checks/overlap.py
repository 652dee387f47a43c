"""Whether the arms cover the same covariates, and which imputations reach beyond the data."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import gammaln

from causalimpute.arrays import Array
from causalimpute.checks.allocation import check_allocation
from causalimpute.checks.scores import Scores
from causalimpute.design import Design
from causalimpute.design.labels import is_numeric
from causalimpute.design.weights import proportional_sample
from causalimpute.display.balance import plot_balance
from causalimpute.display.regression_lines import plot_regression_lines
from causalimpute.display.report import Report, Reported
from causalimpute.effects.contrasts import mean_label
from causalimpute.effects.support import ESTIMANDS
from causalimpute.exceptions import CausalImputeError, listing, unknown
from causalimpute.model_free.balance import balance_table
from causalimpute.model_free.covariates import Covariate, find_covariates
from causalimpute.model_free.experiment import describe

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NOTABLE_SHARE = 0.05
FALSE_ALARM_RATE = 0.001
_UNITS_FOR_LINES = 1_000_000


def overlap(design: Design, shares: Any = None) -> Overlap:
    """Covariate balance between the arms, and the imputations that are extrapolations."""
    return Overlap(design, shares)


def extrapolation_note(design: Design) -> str | None:
    """A sentence for the summary, if more is extrapolated than randomization would explain.

    Chance alone leaves many units outside a small arm's range, the more so with many covariates.
    So an end of a range counts only if random assignment would seldom leave so many beyond it.
    """
    if design.in_memory is None:
        return None
    covariates, count = find_covariates(design), design.rows.sizes
    assigned = partial(_assigned, design.rows.clusters, count)
    flags, telling = np.zeros((2, len(design.arms), len(count)), bool)
    level = FALSE_ALARM_RATE / max(2 * len(covariates) * len(design.arms), 1)
    total, *sizes = map(assigned, (count > 0, *_sources(design)))
    names = []
    for j, k, beyond in _outside(design, covariates):
        flags[k] |= beyond
        if _chance_beyond(assigned(beyond), sizes[k], total) < level:
            telling[k] |= beyond
            names.append(covariates[j].name)
    if _share(design, telling) < NOTABLE_SHARE:
        return None
    return (
        f"{_share(design, flags):.0%} of the imputations are "
        "extrapolations: the unit lies outside the range of the arm that it is imputed from, "
        f"notably in {listing(dict.fromkeys(names), 4)}. Those rest on the form of the model "
        "alone. See Model.overlap()."
    )


def _sources(design: Design) -> list[Array]:
    """For each arm, the units that its imputations are learnt from."""
    known = ~np.isnan(design.rows.y)
    return [known & (design.rows.arm == k) for k in range(len(design.arms))]


def _imputations(design: Design) -> int:
    return design.size * len(design.arms) - int(design.counts[0].sum())


def _share(design: Design, flags: Array) -> float:
    """Of all imputations, from a flag for each arm and row."""
    return float(flags.sum(axis=0) @ design.rows.sizes / _imputations(design))


def _outside(design: Design, covariates: list[Covariate]) -> Iterator[tuple[int, int, Array]]:
    """Covariate, arm, and the units beyond one end of its range there, wherever there are any."""
    sources = [np.flatnonzero(source) for source in _sources(design)]
    for j, covariate in enumerate(covariates):
        values = covariate.centred
        slack = 1e-12 * np.ptp(values)  # 0.1 + 0.2 is not beyond 0.3
        for k, source in enumerate(sources):
            seen = values.take(source)
            low, high = seen.min(initial=np.inf) - slack, seen.max(initial=-np.inf) + slack
            yield from ((j, k, beyond) for beyond in (values < low, values > high) if beyond.any())


def _assigned(clusters: Array | None, count: Array, rows: Array) -> int:
    """How many separately assigned units or groups a mask touches."""
    return int(count @ rows if clusters is None else np.count_nonzero(np.bincount(clusters[rows])))


def _chance_beyond(beyond: int, size: int, total: int) -> float:
    """The chance that an arm of `size`, drawn from `total`, misses the `beyond` most extreme."""
    rest = max(total - beyond, size)
    logs = gammaln(np.array([rest, total - size, rest - size, total]) + 1)
    return float(np.exp(logs @ [1, 1, -1, -1]))


class Overlap(Scores, Reported):
    """The result of `Model.overlap`.

    An imputation is an extrapolation if, in some covariate, the unit lies outside the range of
    the units observed in the arm that it is imputed under. With ``propensity=`` or
    ``known_propensity=`` there are also scores, weights and effective sizes.

    Attributes
    ----------
    extrapolated
        Whether any of a unit's imputations is an extrapolation, under the data's index.
    extrapolated_by_arm
        The same with a column for each arm under which an outcome is imputed.
    share
        The share of all imputations that are extrapolations.
    allocation
        The test of the arms' sizes, or None if no `shares` were given.

    Examples
    --------
    >>> found = ci.Model("re78 ~ treat * (age + educ)", nsw).overlap()
    >>> int(found.extrapolated.sum())
    5
    """

    def __init__(self, design: Design, shares: Any = None) -> None:
        self.allocation = None if shares is None else check_allocation(design, shares)
        super().__init__(design)
        self._covariates = find_covariates(design)
        flags = np.zeros((len(design.arms), len(design.rows.y)), bool)
        self._outside = np.zeros((len(design.arms), len(self._covariates)), int)
        for j, k, beyond in _outside(design, self._covariates):
            flags[k] |= beyond
            self._outside[k, j] += design.rows.sizes @ beyond
        index, shown = design.rows.index, flags[:, design.rows.leading]
        self._arms = pd.Index(design.arms, name="arm", tupleize_cols=False)
        self.extrapolated = pd.Series(shown.any(axis=0), index, name="extrapolated")
        self.extrapolated_by_arm = pd.DataFrame(shown.T, index, self._arms)
        self.share = _share(design, flags)

    def to_frame(self) -> pd.DataFrame:
        """Balance against control: a row for each covariate, and for each arm if several.

        With a propensity, ``weighted_ate``, ``weighted_att`` and ``weighted_atc`` are the
        normalized differences under each estimand's weights.
        """
        tables = self._balance()
        return tables[0] if len(tables) == 1 else pd.concat(tables, keys=self._arms[1:])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each covariate's normalized difference from control; of two arms, also when weighted."""
        if self._design.propensity and len(self._arms) == 2:
            names = {"normalized_difference": "Unweighted"}
            names |= {f"weighted_{name.lower()}": f"Weighted for the {name}" for name in ESTIMANDS}
            return plot_balance(self.to_frame()[list(names)].rename(columns=names), ax)
        differences = [table["normalized_difference"] for table in self._balance()]
        return plot_balance(pd.concat(differences, axis=1, keys=self._labels[1:]), ax)

    def plot_outcome(self, covariate: str | None = None, ax: Axes | None = None) -> Axes:
        """The outcome against one covariate, with one regression for all arms and one for each.

        Parameters
        ----------
        covariate
            A row of the balance table, or a numeric column of the formula. By default, the one
            with the most extrapolations.
        ax
            The axes to draw on.
        """
        name, x = self._values(covariate)
        rows, points = self._design.rows, []
        for source in _sources(self._design):
            units = np.flatnonzero(source)[
                proportional_sample(rows.sizes[source], _UNITS_FOR_LINES)
            ]
            points.append((x[units], rows.y[units]))
        spans = np.array([np.ptp(own) for own, _ in points])
        squares = np.array([len(own) * own.var() for own, _ in points]) * (spans > 0)
        products = np.array([(own - own.mean()) @ (y - y.mean()) for own, y in points])
        # An arm in which the covariate is constant has no slope of its own.
        separate = products / np.where(squares, squares, np.nan)
        single = products.sum() / (squares.sum() or np.nan)
        outcome = mean_label(self._design) + ": pseudo-values" * (rows.follow_up is not None)
        return plot_regression_lines(points, self._labels, single, separate, (name, outcome), ax)

    def _balance(self) -> list[pd.DataFrame]:
        rows = self._design.rows
        return [
            balance_table(self._covariates, rows.arm == 0, rows.arm == k, count=rows.sizes).assign(
                outside_control=self._outside[0],
                outside_treated=self._outside[k],
                **self._weighted_balance(self._covariates, k),
            )
            for k in range(1, len(self._arms))
        ]

    def _values(self, name: str | None) -> tuple[str, Array]:
        design, named = self._design, {c.name: c for c in self._covariates}
        if not named:
            raise CausalImputeError("The formula has no covariates to plot. Add one to it.")
        if name is None:
            # Among equals, a covariate with many values makes the better picture.
            variety = np.array([len(np.unique(c.centred[:1000])) for c in self._covariates])
            name = self._covariates[np.lexsort([variety, self._outside.sum(axis=0)])[-1]].name
        if isinstance(name, str) and name in named:
            return name, named[name].centred + named[name].origin
        others = [n for n in design.columns if n not in (design.treatment, design.outcome)]
        columns = {n: design.rows.column(n) for n in others}
        plain = [n for n, column in columns.items() if is_numeric(column) and not column.hasnans]
        if name not in plain:
            raise unknown("covariate", name, dict.fromkeys([*named, *plain]))
        return name, columns[name].to_numpy(float)

    def _report(self) -> Report:
        design, count = self._design, round(self.share * _imputations(self._design))
        extrapolated = f"{count:,} of {_imputations(design):,} imputations ({self.share:.1%})"
        facts = describe(design) | {"Extrapolated": extrapolated}
        tables, notes = self._score_report()
        if self.allocation is not None:
            tables = {"Arm": self.allocation.sizes} | tables
            notes.insert(0, self.allocation.verdict)
        if not self._covariates:
            notes.append("The formula has no covariates to compare.")
            return Report("Overlap", facts, tables, notes)
        table = self.to_frame().round({"normalized_difference": 3, "variance_ratio": 3})
        if len(weighted := table.filter(like="weighted_").round(3).T):
            tables["Weighted norm. diff."] = weighted.rename(lambda name: name[-3:].upper()).T
        table = table.drop(columns=weighted.index)
        table.columns = ["control", "treated", "norm. diff.", "var. ratio", "out C", "out T"]
        legend = (
            "The first two columns are means. Out C and out T count the units outside the range "
            "observed in the control arm and in the treated arm."
        )
        note = (extrapolation_note(design) or "").removesuffix(" See Model.overlap().")
        return Report(
            "Overlap", facts, tables | {"": table}, [n for n in (*notes, legend, note) if n]
        )
