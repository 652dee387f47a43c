"""Fisher's randomization test, in which a constant effect fills in the table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from causalimpute.arrays import Array, Seed, as_seed
from causalimpute.design import Design, Options
from causalimpute.display.null_distribution import plot_null_distribution
from causalimpute.display.report import Report, Reported, format_number
from causalimpute.exceptions import (
    CausalImputeError,
    check_choice,
    check_count,
    check_coverage,
    check_number,
)
from causalimpute.model_free.assignments import blocks_in_formula, read_scheme
from causalimpute.model_free.experiment import completed_table, describe, read_two_arms
from causalimpute.model_free.inversion import invert
from causalimpute.model_free.statistics import NAMES, Function, Null, Statistic
from causalimpute.parallel import progress, serial_blas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_DRAWS = 1_000_000


def randomization_test(
    formula: str,
    data: Any,
    *,
    treatment: str | None = None,
    control: Any = None,
    missing: str = "raise",
    event: Any = None,
    effect: float = 0.0,
    statistic: str | Function | None = None,
    alternative: str = "two-sided",
    blocks: str | Sequence[str] | None = None,
    clusters: str | Sequence[str] | None = None,
    draws: int = 10_000,
    random_seed: Seed = None,
    progressbar: bool = True,
) -> RandomizationTest:
    """Test that treatment adds the same amount to every unit's outcome.

    Parameters
    ----------
    formula, data, treatment, control, event
        As for `Model`, with two arms. Covariates in the formula make the statistic
        covariate-adjusted: it is computed on the residuals from a regression on them.
    missing
        ``"raise"``, or ``"drop"`` to leave out rows that lack a value the formula needs.
    effect
        The constant effect under the null hypothesis.
    statistic
        ``"studentized"`` difference, plain ``"difference"`` in means, difference in mean
        ``"rank"``, or a function ``f(y, treated)`` of the outcomes under control and a Boolean
        assignment. By default the first, or the second if an arm is a single unit or cluster.
    alternative
        ``"two-sided"`` (twice the smaller tail), ``"greater"`` or ``"less"``.
    blocks
        The column or columns within whose groups treatment was assigned, such as pairs. By
        default the formula's factor with the most levels, if it has three or more; ``[]`` for none.
    clusters
        The column or columns whose groups were assigned whole.
    draws
        How many assignments to draw, at most 1,000,000. If the design allows no more than this,
        each is used once and the p-value is exact.
    random_seed
        An integer or a NumPy generator.
    progressbar
        Whether long work shows its progress.

    Examples
    --------
    >>> six = {"y": [1, 4, 3, 10, 1, 5], "treat": [1, 1, 1, 0, 0, 0]}
    >>> ci.randomization_test("y ~ treat", six).pvalue
    0.5
    >>> ci.randomization_test("re78 ~ treat + age + educ", nsw, random_seed=1).pvalue < 0.05
    True
    """
    if statistic is not None and not callable(statistic):
        check_choice("statistic", statistic, list(NAMES))
    check_choice("alternative", alternative, ["two-sided", "greater", "less"])
    if math.isinf(effect := check_number("effect", effect)):
        raise CausalImputeError(f"effect must be finite, not {effect}.")
    if (draws := check_count("draws", draws)) > MAX_DRAWS:
        raise CausalImputeError(f"draws={draws:,} is past the limit of {MAX_DRAWS:,}. Use fewer.")
    if unblocked := isinstance(blocks, list | tuple) and not blocks:
        blocks = None
    options = Options(
        treatment,
        control,
        missing,
        event=event,
        binary=False,
        context=capture_context(1),
        caller="randomization_test",
        randomized=blocks is None and clusters is None,
    )
    design = read_two_arms(formula, data, options, "blocks= or clusters=")
    if effect:
        _refuse_binary(design, "Test effect=0")
    factor = None
    if blocks is None and not unblocked:
        blocks = factor = blocks_in_formula(design, clusters)
    scheme = read_scheme(design.rows, blocks, clusters, draws, as_seed(random_seed))
    with serial_blas():
        prepared = Statistic(statistic, design, scheme, progressbar)
        return RandomizationTest(design, prepared, effect, alternative, factor)


def _refuse_binary(design: Design, way_out: str) -> None:
    if np.array_equal(np.unique(design.rows.y), [0, 1]):
        raise CausalImputeError(
            f"{design.outcome} is 0 or 1, so it cannot have a constant effect other than 0. "
            f"{way_out}, or estimate the average effect with Model."
        )


class RandomizationTest(Reported):
    """The result of `randomization_test`.

    Attributes
    ----------
    pvalue
        The p-value against the chosen alternative.
    statistic
        The statistic under the assignment that was made.
    null_distribution
        The statistic under each assignment compared with it.
    exact
        Whether those are all the assignments that the design allows.
    estimate
        The constant effect that leaves no difference in (adjusted) means.
    effect, alternative
        The hypotheses, as given.
    """

    def __init__(
        self,
        design: Design,
        prepared: Statistic,
        effect: float,
        alternative: str,
        factor: str | None,
    ):
        self._design, self._prepared, self._blocking_factor = design, prepared, factor
        self.effect, self.alternative = effect, alternative
        null = prepared.null(effect)
        self.pvalue: float = self._pvalue(null)
        self.statistic: float = null.observed
        self.null_distribution: Array = null.values
        self.exact: bool = null.exact
        self.estimate: float = prepared.estimate

    def interval(self, prob: float = 0.95) -> tuple[float, float]:
        """The constant effects that this test does not reject at the level `1 - prob`.

        An end is infinite if the test is one-sided, or has too few assignments to reject.

        Examples
        --------
        >>> lower, upper = ci.randomization_test("re78 ~ treat", nsw, random_seed=1).interval()
        >>> 400 < lower < 700 and 2900 < upper < 3200
        True
        """
        # 1 - 0.9 falls just short of 0.1, which must reject.
        level = 1 - check_coverage(prob) + 1e-12
        _refuse_binary(self._design, "Use the p-value")
        prepared = self._prepared

        def verdict(effect: float) -> int:
            null = prepared.null(effect)
            bar.update()
            less, greater = null.tails()
            return 0 if self._pvalue(null) > level else 1 if greater < less else -1

        spread = prepared.y.std() + 1e-6 * (np.ptp(self._design.rows.y) or 1.0)
        step = float(4 * spread / min(prepared.counts) ** 0.5)
        # Each digit costs the user's function three more passes over the assignments.
        precision = 1e-4 if callable(prepared.kind) else 1e-10
        with serial_blas(), progress(0, prepared.label and "Trying effects") as bar:
            return invert(verdict, self.estimate, step, precision)

    def to_frame(self) -> pd.DataFrame:
        """The table as the null hypothesis completes it, one row a unit."""
        rows = self._design.rows
        return completed_table(self._design, rows.y + np.where(rows.arm, -1, 1) * self.effect)

    def plot(self, ax: Axes | None = None) -> Axes:
        """The null distribution, with the observed statistic marked."""
        title = f"{self._hypothesis}: {self.alternative} p = {format_number(self.pvalue)}"
        return plot_null_distribution(self.null_distribution, self.statistic, self._name, title, ax)

    def _pvalue(self, null: Null) -> float:
        less, greater = null.tails()
        both = min(2 * less, 2 * greater, 1.0)
        return {"less": less, "greater": greater, "two-sided": both}[self.alternative]

    @property
    def _hypothesis(self) -> str:
        return f"Every unit's effect is {format_number(self.effect)}"

    @property
    def _name(self) -> str:
        kind = self._prepared.kind
        name = NAMES[kind] if isinstance(kind, str) else getattr(kind, "__name__", "your function")
        return name + ", adjusted for the covariates" * self._prepared.adjusted

    def _report(self) -> Report:
        scheme, count = self._prepared.scheme, len(self.null_distribution)
        clusters, blocks = len(scheme.treated), len(scheme.shapes)
        assigned = "units" if clusters == self._design.size else f"{clusters:,} whole clusters"
        facts = describe(self._design) | {
            "Assigned": assigned + f", within {blocks:,} blocks" * (blocks > 1),
            "Null hypothesis": self._hypothesis,
            "Estimate": format_number(self.estimate),
            "Statistic": f"{format_number(self.statistic)} ({self._name})",
            "Assignments": f"all {count:,}" if self.exact else f"{count:,} drawn at random",
            "p-value": f"{format_number(self.pvalue)} ({self.alternative})",
        }
        notes = []
        if (factor := self._blocking_factor) is not None:
            notes.append(f"The blocks are the levels of {factor}. For none, pass blocks=[].")
        if not self.exact:
            sides = 2 if self.alternative == "two-sided" else 1
            error = math.sqrt(self.pvalue * (sides - self.pvalue) / count)
            notes.append(f"The Monte Carlo error of the p-value is about {error:.1g}.")
        if idle := np.count_nonzero(scheme.shapes[:, 1] % scheme.shapes[:, 0] == 0):
            notes.append(f"Blocks with one arm only compare nothing: {idle:,} of {blocks:,}.")
        return Report("Randomization test", facts, notes=notes)
