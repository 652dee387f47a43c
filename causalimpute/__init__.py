"""Bayesian causal inference by imputing missing potential outcomes."""

from causalimpute.datasets import load_dataset, simulate
from causalimpute.exceptions import (
    CausalImputeError,
    CausalImputeWarning,
    ConvergenceWarning,
    RedundantColumnWarning,
)
from causalimpute.model_free import match, randomization_test

__all__ = [
    "CausalImputeError",
    "CausalImputeWarning",
    "ConvergenceWarning",
    "RedundantColumnWarning",
    "load_dataset",
    "match",
    "randomization_test",
    "simulate",
]
