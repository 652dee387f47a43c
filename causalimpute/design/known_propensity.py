"""Chances of assignment that the experimenter set, and the slips that are made in giving them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design.labels import as_numbers
from causalimpute.design.rows import Rows
from causalimpute.exceptions import CausalImputeError, CausalImputeWarning, listing, warn

_UNLIKELY, _BEYOND_CHANCE = 4.0, 5.0  # standard errors


@dataclass(frozen=True)
class KnownPropensity:
    """The chances themselves are `Rows.chance`."""

    column: str

    @property
    def argument(self) -> dict[str, Any]:
        return {"known_propensity": self.column}

    def __str__(self) -> str:
        return f"random, with the chances in {self.column}"

    def score(self, basis: Array) -> Array:
        """There is none: the chances are no function of the covariates that we know."""
        return basis[:, :0]

    def chances(self, rows: Rows) -> Array:
        """(rows, arms). With three arms or more, those of the arms not got are NaN."""
        arms, own = rows.arm.max() + 1, np.asarray(rows.chance)[:, None]
        return np.where(rows.arm[:, None] == np.arange(arms), own, 1 - own if arms == 2 else np.nan)


def known_chances(rows: Rows, name: str) -> Array:
    own = as_numbers(name, rows.column(name))
    if len(bad := own[~((own > 0) & (own < 1))]):
        raise CausalImputeError(
            f"known_propensity={name!r} is each unit's chance of the arm that it got, strictly "
            f"between 0 and 1, but has {listing(np.unique(bad), 3)} in {len(bad):,} of the rows. "
            "Give chances, not percentages or weights, and remove units whose arm was certain."
        )
    z = _largest_z(rows, own)
    if z > _UNLIKELY and rows.arm.max() == 1:
        flipped = np.where(rows.arm == 0, 1 - own, own)
        if _largest_z(rows, flipped) < min(z - 1, _UNLIKELY):
            raise CausalImputeError(
                f"{name!r} looks like each unit's chance of treatment. known_propensity= is the "
                f"chance of the arm that it got: for controls, give 1 - {name}."
            )
    if z > _BEYOND_CHANCE:
        warn(
            f"The arms do not occur as often as known_propensity={name!r} says that they should. "
            "Check the chances, and whether units were lost or removed after assignment.",
            CausalImputeWarning,
        )
    return own


def _largest_z(rows: Rows, own: Array) -> float:
    """The largest z among sums whose expectation is zero if these are the chances."""
    got = rows.arm[:, None] == np.arange(rows.arm.max() + 1)
    chance = np.where(got, own[:, None], 1 - own[:, None])  # with three arms or more, at most
    # Each arm's inverse chances should add up to all the units.
    terms, sd = got / chance - 1, np.sqrt(1 / chance - 1)
    if got.shape[1] == 2:  # and units should get their likelier arm as often as is said
        terms = np.c_[terms, (1 - own) * (own - 0.5)]
        sd = np.c_[sd, np.sqrt(own * (1 - own)) * np.abs(own - 0.5)]
    # The terms' own spread is too small if a rare arm did not occur, and `sd` if it did.
    variance = np.maximum(_summed_squares(rows, terms), _summed_squares(rows, sd))
    return float(np.max(np.abs(rows.sizes @ terms) / np.sqrt(variance.clip(1e-300))))


def _summed_squares(rows: Rows, values: Array) -> Array:
    """Over what was assigned separately: units, or clusters."""
    if (clusters := rows.clusters) is None:
        return rows.sizes @ values**2
    return np.array([np.sum(np.bincount(clusters, rows.sizes * v) ** 2) for v in values.T])
