"""Domains, as in survey sampling: the sets of units that averages are taken over."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.design.crossed import divide
from causalimpute.design.r_factors import r_factor
from causalimpute.design.source import Subgroups
from causalimpute.effects.design_based.assignment import is_constant_within, varying_effects
from causalimpute.effects.design_based.estimator import unit_counts


@dataclass(frozen=True)
class Domains:
    """A division of the units by subgroup, and within that by assigned arm if `by_arm`."""

    design: Design
    by_arm: bool
    subgroups: Subgroups | None = None

    @classmethod
    def of(cls, design: Design, by: Any, by_arm: bool) -> Domains:
        return cls(design, by_arm, None if by is None else divide(design, by))

    @property
    def by(self) -> Any:
        return None if self.subgroups is None else self.subgroups.by

    @property
    def labels(self) -> pd.Index | None:
        if (subgroups := self.subgroups) is None:
            return None
        return subgroups.labels if subgroups.combinations is None else subgroups.combinations

    @property
    def shape(self) -> tuple[int, int]:
        subgroups = 1 if self.labels is None else len(self.labels)
        return subgroups, len(self.design.arms) if self.by_arm else 1

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def targets(self) -> list[int | None]:
        """The arms whose units are averaged over, or None for all units together."""
        return list(range(len(self.design.arms))) if self.by_arm else [None]

    @property
    def _subgroup(self) -> Array | None:
        return None if self.subgroups is None else self.subgroups.codes

    def codes(self) -> Array:
        arm, subgroup = self.design.rows.arm, self._subgroup
        code = np.zeros(len(arm), np.intp) if subgroup is None else subgroup
        return code * self.shape[1] + arm if self.by_arm else code

    def factors(self) -> Array:
        factors = self.design.factors if self.subgroups is None else self.subgroups.factors
        pieces = factors.reshape(self.shape[0], -1, self.shape[1], *factors.shape[-2:])
        stacked = pieces.swapaxes(1, 2).reshape(self.count, -1, factors.shape[-1])
        return np.stack([r_factor(rows) for rows in stacked])

    def strata(self) -> Array:
        """Units by (subgroup, outcome observed or missing, arm)."""
        return unit_counts(self.design, self.subgroups)

    def sizes(self) -> Array:
        return self.strata().reshape(self.shape[0], -1, self.shape[1]).sum(axis=1).ravel()

    def population_strata(self) -> Array:
        """`strata`, with each unit counted by its sampling weight."""
        rows, arms = self.design.in_memory, len(self.design.arms)
        if rows is None or rows.sampling_weight is None:
            return self.strata()
        cell = self.codes() // self.shape[1] * 2 * arms + rows.stratum(arms)
        return np.bincount(cell, rows.mass, self.shape[0] * 2 * arms).reshape(-1, 2, arms)

    def overall(self, means: Array) -> Array:
        """The mean over the whole population, from (draws, domains, arms)."""
        sizes = self.population_strata().reshape(self.shape[0], -1, self.shape[1]).sum(axis=1)
        return np.einsum("dsk,s->dk", means, sizes.ravel() / self.design.size)

    def unsurveyed(self) -> Domains:
        return replace(self, design=self.design.unsurveyed)

    def expanded(self) -> Domains:
        """The same domains, with a row for each unit."""
        subgroups = self.subgroups
        if subgroups is not None and subgroups.codes is not None:
            subgroups = replace(subgroups, codes=subgroups.codes[self.design.rows.row_of_units()])
        return Domains(self.design.expanded, self.by_arm, subgroups)

    def within_groups(self) -> list[bool]:
        """For each grouping, whether every subgroup lies in one of its groups."""
        subgroup = self._subgroup
        if subgroup is None:
            return [False] * len(self.design.groupings)
        groups = self.design.rows.units.groups
        return [codes is not None and is_constant_within(subgroup, codes) for codes in groups]

    @property
    def partially_pooled(self) -> bool:
        """Whether the subgroups are groups over which the formula lets the effect vary."""
        varying = varying_effects(self.design)
        groupings = zip(self.design.groupings, self.within_groups())
        return any(within and grouping.name in varying for grouping, within in groupings)
