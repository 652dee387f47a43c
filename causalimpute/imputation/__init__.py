"""The missing potential outcomes, and estimands of the completed table."""

from causalimpute.imputation.estimands import Imputation, impute

__all__ = ["Imputation", "impute"]
