"""Chances of assignment that the experimenter set, and the slips that are made in giving them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design.labels import is_numeric, not_numbers, without_categories
from causalimpute.design.rows import Rows
from causalimpute.exceptions import CausalImputeError, CausalImputeWarning, listing, warn

_BEYOND_CHANCE = 5.0  # standard errors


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
    column = without_categories(rows.column(name))
    if not is_numeric(column):
        raise not_numbers(name, column)
    own = column.to_numpy(float)
    if len(bad := own[~((own > 0) & (own < 1))]):
        raise CausalImputeError(
            f"known_propensity={name!r} is each unit's chance of the arm that it got, strictly "
            f"between 0 and 1, but has {listing(np.unique(bad), 3)} in {len(bad):,} of the rows. "
            "Give chances, not percentages or weights, and remove units whose arm was certain."
        )
    if _surprise(rows, own) > _BEYOND_CHANCE:
        flipped = np.where(rows.arm == 0, 1 - own, own)
        if rows.arm.max() == 1 and _surprise(rows, flipped) < _BEYOND_CHANCE:
            raise CausalImputeError(
                f"{name!r} looks like each unit's chance of treatment. known_propensity= is the "
                f"chance of the arm that it got: for controls, give 1 - {name}."
            )
        warn(
            f"The arms do not occur as often as known_propensity={name!r} says that they should. "
            "Check the chances, and whether units were lost or removed after assignment.",
            CausalImputeWarning,
        )
    return own


def _surprise(rows: Rows, own: Array) -> float:
    """How many standard errors an arm's inverse chances are from adding up to all the units."""
    excess = (rows.arm[:, None] == np.arange(rows.arm.max() + 1)) / own[:, None] - 1
    count = rows.sizes
    squares = count @ excess**2
    if (clusters := rows.clusters) is not None:
        squares = np.array([np.sum(np.bincount(clusters, count * e) ** 2) for e in excess.T])
    return float(np.max(np.abs(count @ excess) / np.sqrt(squares)))
