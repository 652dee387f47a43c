"""From the columns as written to the coefficients of the model."""

import numpy as np

from causalimpute.arrays import Array


def shift_origin(maps: Array, origin: Array) -> Array:
    """The same design matrices, from a basis that has had `origin` subtracted."""
    shifted = maps.copy()
    shifted[:, 0] += origin @ maps
    return shifted


def find_roles(written: Array) -> list[str]:
    """A column is the intercept or the treatment's if it is constant under every arm."""
    constant = ~written[:, 1:].any(axis=(0, 1))
    by_arm = np.ptp(written[:, 0], axis=0) > 0
    return [
        "slope" if not fixed else "treatment" if varies else "intercept"
        for fixed, varies in zip(constant, by_arm)
    ]


def centre_slopes(maps: Array, roles: list[str]) -> Array:
    """Give every slope's column mean zero under each arm."""
    centred = maps.copy()
    centred[:, 0, np.array(roles) == "slope"] = 0
    return centred


def can_centre(roles: list[str], arms: int) -> bool:
    return roles.count("intercept") == 1 and roles.count("treatment") == arms - 1


def centre(maps: Array, roles: list[str]) -> Array:
    """Make the intercept control's mean, and each treatment coefficient an average effect.

    The constant columns span the arm means, so they can absorb what the slopes' columns lose.
    """
    centred = centre_slopes(maps, roles)
    centred[:, 0, np.array(roles) == "treatment"] = np.eye(len(maps))[:, 1:]
    return centred
