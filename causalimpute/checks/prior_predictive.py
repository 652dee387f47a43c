"""What the priors alone say of the effect and the outcome."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, Stream, blocks, generator
from causalimpute.compliance.routes import fit_of
from causalimpute.design.r_factors import column_means, merge
from causalimpute.display.predictive import plot_prior_predictive
from causalimpute.display.report import Report, Reported
from causalimpute.effects.contrasts import Contrasts
from causalimpute.effects.domains import Domains
from causalimpute.effects.expected import UNITS_FOR_THE_PRIOR, expected_means
from causalimpute.estimate import Estimate
from causalimpute.exceptions import check_count, check_coverage
from causalimpute.inference.prior_draws import draw_prior
from causalimpute.outcome_model import OutcomeModel
from causalimpute.spec import Spec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DRAWS_AT_ONCE = 32


class PriorPredictive(Reported):
    """What the priors imply, before any fit. Made by `Model.prior_predictive`.

    Its summaries are quantiles: through a log link, a wide prior has no useful mean.

    Attributes
    ----------
    ate
        Prior draws of the conditional average effect, as an `Estimate`.
    arm_means
        Prior draws of the mean outcome under each arm.
    outcome
        Prior draws of one unit's outcome under each arm, the unit chosen anew in each draw.
        None for a model of a Dask frame.

    Examples
    --------
    >>> priors = {"treat": ci.Prior("Normal", mu=0, sigma=500)}
    >>> implied = ci.Model("re78 ~ treat * age", nsw, priors=priors).prior_predictive(random_seed=1)
    >>> round(implied.ate.sd, -2)
    500.0
    """

    def __init__(self, spec: Spec, draws: int, seed: int) -> None:
        prior = fit_of(spec, draw_prior(spec, check_count("draws", draws, least=100), seed).run)
        self._design, self._family = spec.design, spec.family
        # Heavy-tailed priors can overflow a link, which the report then says.
        with np.errstate(all="ignore"):
            means = expected_means(
                prior, Domains(spec.design, False), False, most=UNITS_FOR_THE_PRIOR
            )
            contrasts = Contrasts(prior, "Prior", lambda domains: means, finite=False)
            self.ate = contrasts.difference("ATE", None, None)
            self.arm_means = contrasts.arm_means(None)
            self.outcome: Estimate | None = None
            if spec.design.in_memory is not None:
                arms, name = list(range(len(spec.design.arms))), spec.design.outcome
                self.outcome = contrasts.by_arm(_outcomes(prior), {}, "outcome", arms, name, None)

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each ``quantity`` and ``arm``: ``lower``, ``median`` and ``upper``."""
        tail, rows = (1 - check_coverage(prob)) / 2, []
        estimates = {"ATE": self.ate, "mean": self.arm_means, "outcome": self.outcome}
        for quantity, estimate in estimates.items():
            if estimate is None:
                continue
            draws = estimate.columns
            levels = np.nanquantile(draws, [tail, 0.5, 1 - tail], axis=0, method="nearest")
            arms = self._design.arms[-draws.shape[1] :]
            rows += [(quantity, arm, *ends) for arm, ends in zip(arms, levels.T)]
        return pd.DataFrame(rows, columns=["quantity", "arm", "lower", "median", "upper"])

    def plot(self) -> Figure:
        """The prior distributions of the effect and of the outcome, beside the observed outcome."""
        arms, observed, outcome = self._design.arms, None, self.arm_means
        if self.outcome is not None and not self._family.binary:
            y, outcome = self._design.rows.y, self.outcome
            y = y if self._design.horizon is None else np.abs(self._design.rows.recorded)
            observed = np.nanquantile(
                y, np.linspace(0, 1, 201), method="inverted_cdf", weights=self._design.rows.count
            )
        return plot_prior_predictive(
            dict(zip(arms[1:], self.ate.columns.T)),
            dict(zip(arms, outcome.columns.T)),
            observed,
            (self.ate.axis_label, outcome.axis_label, self._design.treatment),
        )

    def _report(self) -> Report:
        design, frame = self._design, self.to_frame()
        names = {"ATE": "ATE of", "mean": "Mean under", "outcome": "A unit under"}
        frame.index = [
            f"{names[quantity]} {design.treatment} = {arm}"
            for quantity, arm in zip(frame["quantity"], frame["arm"])
        ]
        table = frame.iloc[:, 2:].set_axis(["low", "median", "high"], axis=1)
        factor = merge(design.factors[: len(design.arms)])
        mean = column_means(factor)[-1]
        sd = np.linalg.norm(factor[1:, -1]) / np.sqrt(design.counts[0].sum())
        facts = {
            "Family": self._family.name,
            "Draws": f"{len(self.ate.values):,}",
            "Observed": f"{design.outcome} has mean {mean:,.4g} and SD {sd:,.4g}",
        }
        notes = ["From low to high is the central 95% of the prior."]
        if (lost := np.mean(~np.isfinite(self.ate.columns).all(axis=1))) > 0:
            notes.append(f"In {lost:.2%} of draws the mean overflows: the priors are far too wide.")
        return Report("Prior predictive", facts, {"": table}, notes)


def _diagonal(values: Array, size: int) -> Array:
    """Each draw's value for its own unit: (draws, 1, ...)."""
    square = np.broadcast_to(values, (size, size, *np.shape(values)[2:]))
    return square[np.arange(size), np.arange(size), None]


def _outcomes(prior: OutcomeModel) -> Array:
    """(draws, arms). Predictions come for every pair of draw and unit, so take the diagonal."""
    design, rng = prior.design, generator(prior.seed, Stream.CHECKS)
    outcomes = np.empty((prior.size, len(design.arms)))
    chosen = rng.integers(design.size, size=prior.size)
    units = design.rows.units.take(np.searchsorted(np.cumsum(design.rows.sizes), chosen, "right"))
    for k in range(len(design.arms)):
        pieces = [prior.parameters(units.take(b), k, b) for b in blocks(prior.size, _DRAWS_AT_ONCE)]
        p = {
            name: np.concatenate([_diagonal(piece[name], len(piece["eta"])) for piece in pieces])
            for name in pieces[0]
        }
        outcomes[:, k] = prior.family.from_score(rng.standard_normal((prior.size, 1)), p)[:, 0]
    return outcomes
