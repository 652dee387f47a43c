"""Bayesian causal inference by imputing missing potential outcomes."""

from causalimpute.checks.comparison import compare
from causalimpute.datasets import load_dataset, simulate
from causalimpute.estimate import Estimate
from causalimpute.exceptions import (
    CausalImputeError,
    CausalImputeWarning,
    ConvergenceWarning,
    MisfitWarning,
    RedundantColumnWarning,
)
from causalimpute.families import Likelihood
from causalimpute.imputation import Imputation
from causalimpute.model import Model
from causalimpute.model_free import match, randomization_test
from causalimpute.planning import plan
from causalimpute.priors import Prior
from causalimpute.results import Results, load
from causalimpute.sensitivity import prior_grid
from causalimpute.tables import table
from causalimpute.user_model import from_pymc

__all__ = [
    "CausalImputeError",
    "CausalImputeWarning",
    "ConvergenceWarning",
    "Estimate",
    "Imputation",
    "Likelihood",
    "MisfitWarning",
    "Model",
    "Prior",
    "RedundantColumnWarning",
    "Results",
    "compare",
    "from_pymc",
    "load",
    "load_dataset",
    "match",
    "plan",
    "prior_grid",
    "randomization_test",
    "simulate",
    "table",
]
