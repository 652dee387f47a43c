"""Everything that is assumed, frozen: design, family and resolved priors."""

from causalimpute.spec.assumptions import PriorsArgument, Spec, build_spec
from causalimpute.spec.regression import Cells, Regression
from causalimpute.spec.resolution import Coefficients, Scalars

__all__ = ["Cells", "Coefficients", "PriorsArgument", "Regression", "Scalars", "Spec", "build_spec"]
