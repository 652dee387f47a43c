"""Results from a PyMC model that the user wrote."""

from causalimpute.user_model.entry import from_pymc

__all__ = ["from_pymc"]
