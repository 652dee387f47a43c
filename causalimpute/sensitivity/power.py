"""Power scaling: how the posterior moves when the prior or the likelihood is raised to a power."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from causalimpute.arrays import Array
from causalimpute.compliance.routes import fit_of, log_likelihood_of
from causalimpute.display.power import plot_power
from causalimpute.display.report import Report, Reported
from causalimpute.fitted import Fitted
from causalimpute.inference.convergence import require_draws
from causalimpute.inference.densities import total_log_prior
from causalimpute.sensitivity.estimands import Estimands
from causalimpute.sensitivity.refits import own_priors

if TYPE_CHECKING:
    from matplotlib.axes import Axes


THRESHOLD = 0.05  # ArviZ's, as are the powers
_POWERS = (0.99, 1.01)
_TAIL = 0.055  # where ArviZ, by default, measures the tails' effective sample size
_CONFLICT, _DOMINANT, _FINE = "prior-data conflict", "strong prior, weak likelihood", "ok"


class PowerSensitivity(Reported):
    """How far each quantity leans on prior and likelihood. Made by `Results.power_sensitivity`.

    A quantity that is sensitive to both is pulled two ways, which suggests a prior-data
    conflict. One that is sensitive to the prior alone is hardly informed by the data.

    Examples
    --------
    >>> priors = {"treat": ci.Prior("Normal", mu=-1500, sigma=500)}
    >>> res = ci.Model("re78 ~ treat", nsw, priors=priors).fit(random_seed=1)
    >>> res.power_sensitivity().to_frame().loc[0, ["quantity", "diagnosis"]].tolist()
    ['Population ATE', 'prior-data conflict']
    """

    def __init__(self, results: Fitted, estimands: Any, rho: Any) -> None:
        posterior = own_priors(results.outcome_model, "power_sensitivity()")
        require_draws(posterior, "Power scaling")
        imputation = None if rho is None else results.impute(rho)
        asked = Estimands(estimands, results if imputation is None else imputation)
        suffix = "" if imputation is None else f", {imputation.assumption}"
        labels, parameters = [e.label + suffix for e in asked.elements], posterior.parameter_draws
        parameters = parameters.drop(columns=posterior.spec.regressions[0].piece_labels)
        draws = np.vstack([asked.first, parameters.to_numpy().T])
        prior = _sensitivity(draws, total_log_prior(posterior))
        likelihood = _sensitivity(draws, log_likelihood_of(fit_of(posterior.spec, posterior.run)))
        verdicts = [prior < THRESHOLD, likelihood >= THRESHOLD, likelihood < THRESHOLD]
        self._frame = pd.DataFrame(
            {
                "quantity": [*labels, *parameters.columns],
                "kind": ["estimand"] * len(labels) + ["parameter"] * parameters.shape[1],
                "prior": prior,
                "likelihood": likelihood,
                "diagnosis": np.select(verdicts, [_FINE, _CONFLICT, _DOMINANT], "undefined"),
            }
        )

    def to_frame(self) -> pd.DataFrame:
        """A row for each ``quantity``, the estimands first and then the parameters.

        ``prior`` and ``likelihood`` are its sensitivities, and ``diagnosis`` reads them against
        a threshold of 0.05.
        """
        return self._frame.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each quantity's two sensitivities, against the threshold."""
        return plot_power(self._frame, THRESHOLD, ax)

    def _report(self) -> Report:
        columns = ["prior", "likelihood", "diagnosis"]
        tables = {
            str(kind).capitalize(): rows.set_index("quantity")[columns]
            for kind, rows in self._frame.groupby("kind")
        }
        found = set(self._frame["diagnosis"])
        notes = [f"A sensitivity of {THRESHOLD} or more counts as high."]
        if _CONFLICT in found:
            notes.append("In a conflict, the prior and the data pull the quantity different ways.")
        if _DOMINANT in found:
            notes.append("Under a strong prior and weak likelihood, the data add little.")
        if found & {_CONFLICT, _DOMINANT}:
            notes.append("To see by how much, refit with prior_sensitivity().")
        return Report("Sensitivity to power scaling", tables=tables, notes=notes)


def _sensitivity(draws: Array, log_density: Array) -> Array:
    """ArviZ's measure, for each row of `draws`."""
    from arviz_stats.base import array_stats

    sensitivity, varying = np.zeros(len(draws)), np.ptp(draws, axis=1) != 0
    # No power changes a density that is level wherever the draws are.
    if np.ptp(log_density) < 1e-9:
        return sensitivity
    with np.errstate(all="ignore"):
        # Powers so near 1 leave the weights almost even, so their Pareto k has nothing to tell.
        smoothed = (array_stats.power_scale_lw(log_density, power, prob=_TAIL) for power in _POWERS)
        lower, upper = (softmax(log_weights)[None] for log_weights, _ in smoothed)
        for i in np.flatnonzero(varying):
            sensitivity[i] = array_stats.power_scale_sense(draws[i][None], lower, upper, *_POWERS)
    return sensitivity
