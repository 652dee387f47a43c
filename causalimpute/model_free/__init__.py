"""The two imputations that need no model: the sharp null, and matching."""

from causalimpute.model_free.matching import Matching, match
from causalimpute.model_free.randomization import RandomizationTest, randomization_test

__all__ = ["Matching", "RandomizationTest", "match", "randomization_test"]
