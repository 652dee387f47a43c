"""Randomized experiments in which both potential outcomes are known."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from causalimpute.arrays import Seed, as_seed
from causalimpute.exceptions import CausalImputeError, check_count, check_number

MAX_VALUES = 250_000_000


def simulate(
    n: int = 500,
    *,
    n_treated: int | None = None,
    effect: float = 0.25,
    sigma: float | Sequence[float] = 1.0,
    rho: float = 0.0,
    covariates: int = 0,
    slope: float | Sequence[float] = 1.0,
    interaction: float | Sequence[float] = 0.0,
    intercept: float = 0.0,
    random_seed: Seed = None,
) -> pd.DataFrame:
    """Simulate a completely randomized experiment with Gaussian outcomes.

    Parameters
    ----------
    n, n_treated
        Number of units, and of treated ones (half by default). The frame holds at most
        250,000,000 values.
    effect
        Average effect in the population.
    sigma
        Residual SD: one for both arms, or ``(control, treated)``.
    rho
        Correlation of a unit's two potential outcomes, given its covariates.
    covariates
        Number of independent standard normal covariates, named ``x1``, ``x2``, ...
    slope, interaction
        Each covariate's slope under control, and what treatment adds to it.
    intercept
        Mean outcome under control.
    random_seed
        An integer or a NumPy generator.

    Returns
    -------
    pandas.DataFrame
        ``y``, ``treat``, the covariates, and both potential outcomes ``y0`` and ``y1``.

    Examples
    --------
    >>> data = ci.simulate(100, effect=2, rho=1, random_seed=1)
    >>> print(round((data.y1 - data.y0).min(), 6))
    2.0
    """
    n = check_count("n", n, least=2)
    n_treated = check_count("n_treated", n // 2 if n_treated is None else n_treated)
    covariates = check_count("covariates", covariates, least=0)
    if n * (covariates + 4) > MAX_VALUES:
        raise CausalImputeError(
            f"{n:,} rows by {covariates + 4:,} columns is past the limit of {MAX_VALUES:,} values. "
            "Simulate parts with different seeds, and read them as one Dask frame."
        )
    numbers = {"effect": [effect], "intercept": [intercept], "sigma": sigma}
    for name, values in (numbers | {"slope": slope, "interaction": interaction}).items():
        if not all(
            math.isfinite(check_number(name, v)) for v in np.ravel(np.array(values, object))
        ):
            raise CausalImputeError(f"{name} must be finite, not {values!r}.")
    if n_treated >= n:
        raise CausalImputeError(f"n_treated must be below n = {n}, to leave a control arm.")
    if not -1 <= check_number("rho", rho) <= 1:
        raise CausalImputeError(f"rho must lie in [-1, 1], not {rho!r}.")
    if np.size(sigma) not in (1, 2) or not (np.asarray(sigma) >= 0).all():
        raise CausalImputeError("sigma is one SD, or two as (control, treated), and not negative.")
    if not {np.size(slope), np.size(interaction)} <= {1, covariates}:
        raise CausalImputeError("slope and interaction are one number, or one for each covariate.")

    rng = np.random.default_rng(as_seed(random_seed))
    x = rng.standard_normal((covariates, n))
    first, second = rng.standard_normal((2, n))
    sigma0, sigma1 = np.broadcast_to(sigma, 2)
    baseline = intercept + np.broadcast_to(slope, covariates) @ x
    y0 = baseline + sigma0 * first
    y1 = baseline + effect + np.broadcast_to(interaction, covariates) @ x
    y1 += sigma1 * (rho * first + np.sqrt(1 - rho**2) * second)
    treat = rng.permutation(np.arange(n) < n_treated).astype(np.int64)
    named = {f"x{j + 1}": column for j, column in enumerate(x)}
    return pd.DataFrame({"y": np.where(treat, y1, y0), "treat": treat, **named, "y0": y0, "y1": y1})
