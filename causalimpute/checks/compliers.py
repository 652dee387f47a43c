"""Who complies: the strata's covariate means beside everyone's."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, Stream, blocks, generator
from causalimpute.compliance.designs import received, take_up
from causalimpute.compliance.effects import Compliance
from causalimpute.design import Design
from causalimpute.display.canvas import caption
from causalimpute.display.forest import plot_forest
from causalimpute.display.report import Report, Reported, interval_names
from causalimpute.effects.design_based.estimator import Estimator
from causalimpute.exceptions import CausalImputeError, check_coverage
from causalimpute.model_free.covariates import find_covariates
from causalimpute.outcome_model import VALUES_PER_TASK
from causalimpute.parallel import map_threads

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_PLOTTED = 20
_MOST_VALUES, _LEAST_DRAWS, _MOST_DRAWS = 20_000_000, 400, 4000


class Compliers(Reported):
    """The covariates' means in each stratum. Made by `Results.compliers`.

    Examples
    --------
    >>> data = nsw.assign(took=nsw.treat * (nsw.age + nsw.index % 15 > 28))
    >>> res = ci.Model("I(re78 > 0) ~ treat + age", data, received="took").fit(random_seed=1)
    >>> res.compliers().to_frame().set_index("stratum")["mean"].round().to_dict()
    {'everyone': 25.0, 'complier': 27.0, 'never': 21.0}
    """

    def __init__(self, compliance: Compliance) -> None:
        design, rows = compliance.design, compliance.design.rows
        if not (covariates := find_covariates(design)):
            raise CausalImputeError(
                "The formula has no covariates to describe the compliers by. Add some, or ask for "
                'the shares in each subgroup, as strata(by="sex").'
            )
        values = np.column_stack([covariate.centred for covariate in covariates])
        values -= (centre := np.average(values, axis=0, weights=rows.mass))
        self._names, self._strata = [c.name for c in covariates], compliance.model.family.strata
        self._everyone = centre + [covariate.origin for covariate in covariates]
        self._sd = np.sqrt(np.average(values**2, axis=0, weights=rows.mass))
        self._gaps = _gaps(design, values, self._strata, compliance.model.seed)

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each ``covariate`` and ``stratum``, with ``"everyone"`` first.

        ``mean`` is the covariate's mean over such units, and ``lower`` and ``upper`` its interval.
        """
        gaps = np.pad(self._gaps, [(0, 0), (1, 0), (0, 0)])
        draws = (self._everyone + gaps).swapaxes(1, 2).reshape(len(gaps), -1)
        labels = [self._names, ["everyone", *self._strata]]
        index = pd.MultiIndex.from_product(labels, names=["covariate", "stratum"])
        summaries = _summaries(draws, prob)
        return pd.DataFrame(summaries, index, ["mean", "lower", "upper"]).reset_index()

    def plot(self, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
        """Each stratum's distance from everyone, for the covariates where that is largest."""
        gaps = self._gaps / np.where(self._sd > 0, self._sd, 1)
        most = _MOST_PLOTTED * 2 // max(len(self._strata), 2)
        shown = np.argsort(-np.abs(np.median(gaps[:, 0], axis=0)), kind="stable")[:most]
        labels = [self._strata, [self._names[j] for j in shown]]
        index = pd.MultiIndex.from_product(labels, names=[None, "covariate"])
        summaries = _summaries(gaps[..., shown].reshape(len(gaps), -1), prob)
        frame = pd.DataFrame(summaries, index, ["mean", "lower", "upper"])
        label = "Difference from everyone's mean, in SDs"
        ax = plot_forest(frame, "Who complies", label, 0.0, ax, by_colour=len(shown) > 1)
        caption(ax, f"Means and {100 * prob:g}% intervals.")
        return ax

    def _report(self) -> Report:
        frame = self.to_frame().set_index(["covariate", "stratum"])
        table = frame["mean"].unstack(sort=False).rename_axis(columns=None)
        ends = frame.xs("complier", level="stratum")[["lower", "upper"]]
        ends = ends.rename(columns=interval_names(0.95)).add_prefix("complier ")
        note = (
            "These rest on the design, and on no model of the outcome. The CACE is the effect for "
            "units like the compliers."
        )
        return Report("Who complies: covariate means", {}, {"": table.join(ends)}, [note])


def _gaps(design: Design, values: Array, strata: tuple[str, ...], seed: int) -> Array:
    """Each stratum's mean less everyone's, by the Bayesian bootstrap: (draws, strata, columns).

    The assigned who refuse stand for all never-takers, and the controls who take it for all
    always-takers. The compliers are what is left (Abadie's kappa).
    """
    rows, took, estimator = design.rows, received(design), Estimator(take_up(design), None)
    columns, sampled = np.column_stack([np.ones(len(values)), values]), estimator.assignment.sampled
    in_arm = estimator.weights() * rows.sizes
    everyone = rows.sizes * rows.survey_weights

    def work(draws: slice) -> Array:
        rng, count = generator(seed, Stream.BOOTSTRAP, 19, draws.start), draws.stop - draws.start
        if sampled:
            weights = rng.standard_exponential((count, sampled[0].count))[:, sampled[0].codes]
        else:
            weights = rng.standard_gamma(rows.sizes, (count, len(values))) / rows.sizes

        def mean(weight: Array, among: Array | bool) -> Array:
            return (weights * (weight * among)) @ columns / (weights @ weight)[:, None]

        whole = mean(everyone, True)
        parts = {"never": mean(in_arm * rows.arm, took == 0)}
        parts["always"] = mean(in_arm * (1 - rows.arm), took == 1)
        parts["complier"] = whole - parts["never"] - parts["always"]
        return np.stack([parts[s][:, 1:] / parts[s][:, :1] - whole[:, 1:] for s in strata], axis=1)

    size = int(np.clip(_MOST_VALUES // len(values), _LEAST_DRAWS, _MOST_DRAWS))
    return np.concatenate(
        map_threads(work, blocks(size, VALUES_PER_TASK // len(values)), "Averaging")
    )


def _summaries(draws: Array, prob: float) -> Array:
    """The median is the estimate, since with few compliers a ratio's draws have no mean."""
    tail = (1 - check_coverage(prob)) / 2
    return np.quantile(draws, [0.5, tail, 1 - tail], axis=0).T
