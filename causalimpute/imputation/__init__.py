"""The missing potential outcomes, and estimands of the completed table."""

from causalimpute.imputation.estimands import Imputation

__all__ = ["Imputation"]
