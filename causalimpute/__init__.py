"""Bayesian causal inference by imputing missing potential outcomes."""

from causalimpute.datasets import load_dataset, simulate
from causalimpute.exceptions import (
    CausalImputeError,
    CausalImputeWarning,
    ConvergenceWarning,
    RedundantColumnWarning,
)

__all__ = [
    "CausalImputeError",
    "CausalImputeWarning",
    "ConvergenceWarning",
    "RedundantColumnWarning",
    "load_dataset",
    "simulate",
]
