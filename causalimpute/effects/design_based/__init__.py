"""Each arm's mean outcome, estimated from the assignment and not from a model of the outcome."""

from causalimpute.effects.design_based.assignment import Assignment
from causalimpute.effects.design_based.estimator import estimate_means, overall_estimates
from causalimpute.effects.design_based.moments import MeanEstimates

__all__ = ["Assignment", "MeanEstimates", "estimate_means", "overall_estimates"]
