"""Bayesian causal inference by imputing missing potential outcomes."""

from causalimpute.datasets import load_dataset, simulate
from causalimpute.estimate import Estimate
from causalimpute.exceptions import (
    CausalImputeError,
    CausalImputeWarning,
    ConvergenceWarning,
    RedundantColumnWarning,
)
from causalimpute.imputation import Imputation
from causalimpute.model import Model
from causalimpute.model_free import match, randomization_test
from causalimpute.priors import Prior
from causalimpute.results import Results

__all__ = [
    "CausalImputeError",
    "CausalImputeWarning",
    "ConvergenceWarning",
    "Estimate",
    "Imputation",
    "Model",
    "Prior",
    "RedundantColumnWarning",
    "Results",
    "load_dataset",
    "match",
    "randomization_test",
    "simulate",
]
