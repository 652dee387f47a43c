"""Effective sample size, R-hat and divergences, and the warning when they are bad."""

import threading

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, blocks
from causalimpute.exceptions import CausalImputeError, listing
from causalimpute.outcome_model import OutcomeModel
from causalimpute.posterior import Posterior

MAX_R_HAT = 1.01
MIN_ESS = 400
_LEAST_DRAWS = 100
# ArviZ's ESS turns off the process's warnings and then restores them. Two threads at once would
# leave them off, and with them our warning that the chains did not converge.
_lock = threading.Lock()


def require_draws(posterior: OutcomeModel, what: str) -> None:
    """Refuse work that rests on the tails of too few draws."""
    if posterior.size < _LEAST_DRAWS:
        raise CausalImputeError(
            f"{what} needs at least {_LEAST_DRAWS} draws, and this fit has {posterior.size}. "
            "Ask for more."
        )


_MODES = (
    " With this family, outcomes in two clusters can give a posterior with several modes, which no "
    'number of draws will mend: merge rare levels, or use family="gaussian" or "semiparametric".'
)


def diagnose(draws: Array, chains: int) -> pd.DataFrame:
    """Bulk ESS and rank-normalised R-hat of each column of (chains * draws, columns)."""
    from arviz_stats.base import array_stats

    series = draws.T.reshape(draws.shape[1], chains, -1)

    def work(block: slice) -> Array:
        with np.errstate(all="ignore"):
            ess = array_stats.ess(series[block], chain_axis=1, draw_axis=2)
            # A single chain is compared with itself, half against half.
            halves = series[block, :, : series.shape[2] // 2 * 2].reshape(len(ess), 2, -1)
            r_hat = array_stats.rhat(
                series[block] if chains > 1 else halves, chain_axis=1, draw_axis=2
            )
        return np.column_stack([ess, r_hat])

    if series.shape[2] < 8:
        return pd.DataFrame(np.nan, range(len(series)), ["ess", "r_hat"])
    with _lock:
        rows = np.concatenate([work(block) for block in blocks(len(series), 16)])
    return pd.DataFrame(rows, columns=["ess", "r_hat"])


def problems(posterior: Posterior) -> list[str]:
    """What is wrong with the draws, in sentences. Empty if nothing is."""
    run = posterior.run
    # Direct draws that nearly all moved are independent, which needs no diagnosis. The GLM
    # sampler tests its own mixing, so with enough draws it needs none either.
    if run.sampler == "direct" and run.statistics["acceptance_rate"].mean() > 0.95:
        return []
    plenty = run.sampler in ("glm", "direct + glm", "probit") and posterior.size >= 1000
    if plenty and run.statistics["acceptance_rate"].mean() > 0.85:
        return []
    divergent = int(run.statistics["diverging"].sum())
    found = sampling_problems(posterior.parameter_draws, posterior.chains, divergent)
    if not all(r.part.likelihood.concave for r in posterior.spec.regressions):
        found = [problem + _MODES * problem.startswith("R-hat") for problem in found]
    return found


def sampling_problems(draws: pd.DataFrame, chains: int, divergent: int) -> list[str]:
    """The same for any draws, given as a column for each parameter."""
    found = []
    if divergent:
        found.append(
            f"{divergent:,} of {len(draws):,} draws diverged, so the sampler may have "
            "missed part of the posterior. Raise target_accept, or use more informative priors."
        )
    table = diagnose(draws.to_numpy(), chains).set_axis(draws.columns)
    if len(bad := table.index[table["r_hat"] > MAX_R_HAT]):
        found.append(
            f"R-hat is above {MAX_R_HAT} (up to {table['r_hat'].max():.3f}) for {listing(bad, 4)}: "
            "the chains disagree. Ask for more draws, or simplify the model."
        )
    if len(bad := table.index[~(table["ess"] >= MIN_ESS)]):
        found.append(
            f"The effective sample size (ESS) is below {MIN_ESS} for {listing(bad, 4)}, too low "
            "for reliable intervals. Ask for more draws."
        )
    return found
