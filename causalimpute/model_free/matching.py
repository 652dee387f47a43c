"""Matching: each missing outcome is taken from the most similar units of the other arm."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context
from scipy.special import stdtrit

from causalimpute.arrays import Array
from causalimpute.design import Design, Options
from causalimpute.display.balance import plot_balance
from causalimpute.display.report import Report, Reported
from causalimpute.exceptions import (
    CausalImputeError,
    check_choice,
    check_count,
    check_coverage,
    check_flag,
    check_number,
)
from causalimpute.model_free.balance import balance_table
from causalimpute.model_free.covariates import find_covariates
from causalimpute.model_free.experiment import completed_table, describe, label_codes, read_two_arms
from causalimpute.model_free.matches import (
    Correction,
    Matches,
    Search,
    abadie_imbens_se,
    fewest_in_use,
    given_pairs,
    paired_se,
    whiten,
)
from causalimpute.parallel import serial_blas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_SPARE_MATCHES = 2
_ARMS_AVERAGED = {"ate": (0, 1), "att": (1,), "atc": (0,)}


def match(
    formula: str,
    data: Any,
    *,
    treatment: str | None = None,
    control: Any = None,
    missing: str = "raise",
    event: Any = None,
    neighbours: int = 1,
    caliper: float | None = None,
    exact: str | Sequence[str] | None = None,
    pairs: str | Sequence[str] | None = None,
    bias_correction: bool | None = None,
    progressbar: bool = True,
) -> Matching:
    """Impute each unit's missing outcome from its nearest units in the other arm.

    Parameters
    ----------
    formula, data, treatment, control, event
        As for `Model`, with two arms. Distance is Mahalanobis, on the formula's covariates.
    missing
        ``"raise"``, or ``"drop"`` to leave out rows that lack a value the formula needs.
    neighbours
        How many units to average, with replacement. All units tied with the last are included.
    caliper
        The greatest distance at which units match. With one covariate it is in SDs.
    exact
        The column or columns on which matches must agree.
    pairs
        The column that labels your own pairs, in place of a search.
    bias_correction
        Whether to adjust each imputation, by regression, for the gap to its matches' covariates.
        By default it is, unless you give `pairs` or too few units serve as matches.
    progressbar
        Whether long work shows its progress.

    Examples
    --------
    >>> six = {"y": [1, 4, 3, 10, 1, 5], "treat": [1, 1, 1, 0, 0, 0], "pair": list("abcabc")}
    >>> round(ci.match("y ~ treat", six, pairs="pair").ate.estimate, 3)
    -2.667
    >>> matched = ci.match("re78 ~ treat + age + educ + re75", nsw, neighbours=4)
    >>> matched.att.interval()[0] > 0
    True
    """
    neighbours = check_count("neighbours", neighbours)
    if caliper is not None and (caliper := check_number("caliper", caliper)) < 0:
        raise CausalImputeError(f"caliper is a distance, so 0 or more, not {caliper!r}.")
    if bias_correction is not None:
        bias_correction = check_flag("bias_correction", bias_correction)
    if pairs is not None and (neighbours != 1 or caliper is not None or exact is not None):
        raise CausalImputeError(
            "pairs= fixes the matches. Remove neighbours=, caliper= and exact=."
        )
    context = capture_context(1)
    options = Options(
        treatment,
        control,
        missing,
        event=event,
        binary=False,
        context=context,
        caller="match",
        randomized=False,
    )
    design = read_two_arms(formula, data, options, "exact= or pairs=")
    rows, covariates = design.rows, find_covariates(design)
    if not covariates and (bias_correction or caliper is not None or pairs is exact is None):
        raise CausalImputeError(
            f"The formula has no covariates to measure distance on. Add some, as "
            f"'{design.formula} + age', or pass pairs= or exact= with no caliper or correction."
        )
    if (fewest := int(design.counts[0].min())) < max(neighbours, 2):
        raise CausalImputeError(
            f"The smaller arm has only {fewest:,} unit{'s' * (fewest > 1)}. Each arm needs two, "
            f"and no fewer than neighbours={neighbours:,}."
        )
    with serial_blas():
        x, noise = whiten(covariates if pairs is None or bias_correction else [], rows.arm)
        if pairs is not None:
            search, matches, method = None, given_pairs(rows, pairs), f"the pairs in {pairs!r}"
        else:
            stratum = 0 * rows.arm if exact is None else label_codes(rows, "exact", exact)[0]
            search = Search(rows, x, noise, stratum, "Matching" if progressbar else None)
            matches = search.across(neighbours, math.inf if caliper is None else caliper)
            method = _describe_search(bool(covariates), neighbours, caliper, exact)
        if not matches.sizes.any():
            raise CausalImputeError(
                f"No unit has a match among {method}. Widen the caliper, match exactly on fewer "
                "or coarser columns, or check that each pair's label appears in both arms."
            )
        in_use, needed = fewest_in_use(matches, rows.arm), x.shape[1] + 2
        if bias_correction and in_use < needed:
            raise CausalImputeError(
                f"bias_correction=True fits {needed - 1} coefficients in each arm, and one arm "
                f"has only {in_use} units in use as matches. Use fewer covariates or more "
                "neighbours, or leave the correction off."
            )
        correction = None
        if x.shape[1] and bias_correction is not False:
            # Unasked, fit no regression that has next to no residual degrees of freedom.
            if bias_correction or in_use >= needed + _SPARE_MATCHES:
                correction = Correction(matches, x, rows.arm)
                method += "; corrected by regression"
            else:
                method += "; too few to correct by regression, so the estimates may be biased"
        return Matching(design, matches, search, correction, method)


def _describe_search(distance: bool, neighbours: int, caliper: float | None, exact: Any) -> str:
    found = (
        f"the nearest {neighbours:,} and ties, by Mahalanobis distance" if distance else "all units"
    )
    within = "" if caliper is None else f" of at most {caliper:g}"
    return found + within + ("" if exact is None else f", agreeing on {exact!r}")


@dataclass(frozen=True, repr=False)
class MatchedEffect(Reported):
    """An average effect over `units` matched units. Its interval is normal, or t for pairs."""

    name: str
    estimate: float
    se: float
    units: int
    df: float = math.inf

    def interval(self, prob: float = 0.95) -> tuple[float, float]:
        """The confidence interval."""
        half = float(stdtrit(self.df, (1 + check_coverage(prob)) / 2)) * self.se
        return self.estimate - half, self.estimate + half

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """One row: estimate, standard error, the interval's ends, and the units averaged."""
        lower, upper = self.interval(prob)
        row = {"estimate": self.estimate, "se": self.se, "lower": lower, "upper": upper}
        return pd.DataFrame(row | {"units": self.units}, index=[self.name])

    def _report(self) -> Report:
        return Report("Matching estimate, with its 95% interval", tables={"": self.to_frame()})


class Matching(Reported):
    """The result of `match`.

    Attributes
    ----------
    ate, att, atc
        The average effect over all matched units, the treated ones and the controls. Each has
        `estimate`, `se` and `interval()`.
    matched
        Whether each unit found a match, under the data's index.
    """

    def __init__(
        self,
        design: Design,
        matches: Matches,
        search: Search | None,
        correction: Correction | None,
        method: str,
    ) -> None:
        self._design, self._matches, self._method = design, matches, method
        arm, y = design.rows.arm, design.rows.y
        self._found = matches.sizes > 0
        self.matched = pd.Series(self._found, design.rows.data.index, name="matched")
        shifted = y - y.min()  # a large offset would cost digits
        fits = np.zeros((2, len(y))) if correction is None else correction.fits(shifted)
        residuals = shifted - np.choose(arm, fits)
        imputed = matches.mean(residuals) + np.choose(1 - arm, fits)
        effects, self._imputed = (2 * arm - 1) * (shifted - imputed), imputed + y.min()

        if search is None:
            df = int(self._found.sum()) / 2 - 1
            error = partial(paired_se, matches, effects, arm)
        else:
            df = math.inf
            variances = search.variances(residuals, arm, matches.uses(self._found) > 0)
            error = partial(abadie_imbens_se, matches, effects, variances, correction)

        def average(name: str) -> MatchedEffect:
            among = self._among(name)
            # One unit's effect, or one pair's, shows nothing of how effects vary.
            se = error(among) if among.sum() > 1 and self._found.sum() > 2 else math.nan
            mean = float(effects[among].mean())
            return MatchedEffect(name.upper(), mean, se, int(among.sum()), float(df))

        self.ate, self.att, self.atc = map(average, _ARMS_AVERAGED)

    def to_frame(self) -> pd.DataFrame:
        """The completed table, one row a unit. An unmatched unit's missing outcome stays NaN."""
        return completed_table(self._design, self._imputed)

    def balance(self, estimand: str = "ate") -> pd.DataFrame:
        """Normalized differences and variance ratios, before and after matching.

        Parameters
        ----------
        estimand
            ``"ate"``, ``"att"`` or ``"atc"``: each weights the units in its own way.
        """
        check_choice("estimand", estimand, list(_ARMS_AVERAGED))
        covariates, treated = find_covariates(self._design), self._design.rows.arm == 1
        among = self._among(estimand)
        before = balance_table(covariates, ~treated, treated)
        after = balance_table(covariates, ~treated, treated, among + self._matches.uses(among))
        return pd.DataFrame(
            {
                "difference_before": before["normalized_difference"],
                "difference_after": after["normalized_difference"].round(12),
                "variance_ratio_before": before["variance_ratio"],
                "variance_ratio_after": after["variance_ratio"],
            }
        )

    def plot(self, ax: Axes | None = None, *, estimand: str = "ate") -> Axes:
        """Each covariate's normalized difference, before and after matching for `estimand`."""
        differences = self.balance(estimand)[["difference_before", "difference_after"]]
        labels = ["Before matching", f"After, for the {estimand.upper()}"]
        return plot_balance(differences.set_axis(labels, axis=1), ax)

    def _among(self, estimand: str) -> Array:
        return self._found & np.isin(self._design.rows.arm, _ARMS_AVERAGED[estimand])

    def _report(self) -> Report:
        effects = pd.concat(effect.to_frame() for effect in (self.ate, self.att, self.atc))
        tables = {"Effect": effects}
        if len(balance := self.balance()):
            short = ["diff. before", "diff. after", "var. ratio before", "var. ratio after"]
            tables["Balance (ATE)"] = balance.set_axis(short, axis=1).round(3)
        errors = "are Abadie and Imbens's" if math.isinf(self.ate.df) else "come from the pairs"
        notes = [f"Intervals are 95%. Standard errors {errors}."]
        if not self._found.all():
            control, treated = np.bincount(self._design.rows.arm[~self._found], minlength=2)
            notes.append(
                f"No match was found for {treated:,} treated and {control:,} control units. "
                "The effects describe the matched units only."
            )
        return Report("Matching", describe(self._design) | {"Matches": self._method}, tables, notes)
