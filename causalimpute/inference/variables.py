"""The variables of the PyMC model, by name: one plan for building it and for reading its draws."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.effects.contrasts import arm_index
from causalimpute.priors import Prior, support
from causalimpute.spec import Regression, Spec


@dataclass(frozen=True)
class Block:
    """The elements of a vector whose priors have one form, as one random variable."""

    name: str
    dim: str
    members: Array
    priors: tuple[Prior, ...]


@dataclass(frozen=True)
class Vector:
    name: str
    dim: str | None  # None for a single number
    labels: pd.Index
    priors: tuple[Prior, ...]
    lower: float

    @property
    def blocks(self) -> list[Block]:
        """One block takes the vector's own name; several are named by their distributions."""
        found: dict[object, list[int]] = {}
        for i, prior in enumerate(self.priors):
            key = (
                prior.name
                if prior.name == "Default"
                else (prior.form, support(prior)[0] < self.lower)
            )
            found.setdefault(key, []).append(i)
        blocks: list[Block] = []
        for members in found.values():
            name, dim = self.name, self.dim or ""
            if len(found) > 1:
                name = f"{self.name}_{self.priors[members[0]].name.lower()}"
                name += str(len(blocks)) if any(block.name == name for block in blocks) else ""
                dim = f"{name}_{self.dim}"
            blocks.append(
                Block(name, dim, np.array(members), tuple(self.priors[i] for i in members))
            )
        return blocks


def vectors(spec: Spec, regression: Regression) -> dict[str, Vector]:
    """The part's parameters, group effects aside, under their names without its prefix."""
    design, prefix = spec.design, regression.part.prefix
    coefs = pd.Index(design.coefs)
    found = {
        "beta": Vector(f"{prefix}beta", "coef", coefs, regression.coefficients.priors, -np.inf)
    }
    for name, scalars in regression.scalars.items():
        labels, (grouping, _, kind) = pd.Index(scalars.labels), name.partition("_")
        dim: str | None = f"{grouping}_pair"
        if name in regression.family_parameters:
            dim, labels = ("arm", arm_index(design)) if len(labels) > 1 else (None, labels)
        elif kind == "sd":
            dim = f"{grouping}_term"
            labels = pd.Index(design.groupings[int(grouping.removeprefix("group")) - 1].terms)
        found[name] = Vector(prefix + name, dim, labels, scalars.priors, scalars.lower)
    return found
