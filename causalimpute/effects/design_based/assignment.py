"""What the multilevel terms say of the experiment: its blocks, its clusters, what was sampled."""

from dataclasses import dataclass

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design import Design

# Fewer blocks than this say next to nothing of a population of blocks, and are seldom a sample.
FEWEST_SITES = 5
_MANY = 2.0  # the root of the number of groups, over their mean size
_BEYOND_CHANCE = 3.0  # standard errors


@dataclass(frozen=True)
class Groups:
    name: str
    codes: Array
    count: int
    whole: bool  # whether each group lies in one arm

    def lie_within(self, codes: Array) -> bool:
        return is_constant_within(self.codes, codes)

    def are_many_and_small(self, units: float) -> bool:
        """Whether an estimate for each group would bias the whole (Neyman and Scott).

        That bias falls with the groups' size, and the standard error with the root of their number.
        """
        return bool(np.sqrt(self.count) > _MANY * units / self.count)

    def explain(self, residual: Array, sizes: Array) -> bool:
        """Whether residuals of mean zero are correlated within the groups, beyond chance."""
        first, second, fourth = (np.bincount(self.codes, sizes * residual**k) for k in (1, 2, 4))
        products, variance = np.sum(first**2 - second), 2 * np.sum(second**2 - fourth)
        return bool(products**2 > _BEYOND_CHANCE**2 * variance)


def is_constant_within(group: Array, values: Array) -> bool:
    shared = np.empty(group.max() + 1, values.dtype)
    shared[group] = values
    return bool((shared[group] == values).all())


@dataclass(frozen=True)
class Assignment:
    """Without a multilevel term, units were sampled and assigned one by one."""

    clusters: Groups | None = None  # the coarsest groups that were assigned whole
    strata: tuple[Groups, ...] = ()  # blocks that are the whole population of blocks
    blocks: tuple[Groups, ...] = ()  # those that stand for others like them, the finest last
    sampled: tuple[Groups, ...] = ()  # independent draws from the population; several if crossed

    @classmethod
    def of(cls, design: Design, subgroup: Array | None = None) -> Assignment:
        """Within subgroups that each lie in one block, those blocks play no part."""
        if not design.groupings:
            return cls()
        rows, found = design.rows, {}
        for grouping, codes in zip(design.groupings, rows.units.groups):
            if codes is not None:
                whole = is_constant_within(codes, rows.arm)
                if whole or subgroup is None or not is_constant_within(subgroup, codes):
                    found[grouping.name] = Groups(grouping.name, codes, len(grouping.levels), whole)
        ordered = sorted(found.values(), key=lambda groups: groups.count)
        varying = varying_effects(design)
        few = [g for g in ordered if g.count < FEWEST_SITES and g.name not in varying]
        strata = tuple(g for g in few if not g.whole)
        random = [g for g in ordered if g.whole or all(g is not other for other in strata)]
        sampled = [
            g for i, g in enumerate(random) if not any(g.lie_within(h.codes) for h in random[:i])
        ]
        return cls(
            next((g for g in random if g.whole), None),
            strata,
            tuple(g for g in random if not g.whole),
            tuple(sampled),
        )

    @property
    def sites(self) -> Groups | None:
        return self.blocks[-1] if self.blocks else None

    def describe(self) -> list[str]:
        """Sentences for a report."""
        notes = [
            f"The {g.count} groups of {g.name} are taken as all that there are, since so few say "
            "little of others."
            for g in self.strata
        ]
        for groups in self.sampled:
            how = "assigned whole" if groups.whole else "a sample of sites"
            notes.append(f"The {groups.count:,} groups of {groups.name} are taken as {how}.")
        return notes


def varying_effects(design: Design) -> set[str]:
    """The names of the groupings over which the formula lets the effect vary."""
    return {g.name for g in design.groupings if np.ptp(g.maps, axis=0).any()}
