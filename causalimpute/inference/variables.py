"""The variables of the PyMC model, by name: one plan for building it and for reading its draws."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.priors import Prior, support
from causalimpute.spec import Regression, Spec
from causalimpute.spec.terms import Coords


@dataclass(frozen=True)
class Block:
    """The elements of a vector whose priors have one form, as one random variable."""

    name: str
    coords: Coords
    members: Array
    priors: tuple[Prior, ...]


@dataclass(frozen=True)
class Vector:
    """A variable of a regression, with its priors and its full name."""

    name: str
    coords: Coords
    labels: tuple[str, ...]
    priors: tuple[Prior, ...]
    lower: float

    @property
    def blocks(self) -> list[Block]:
        """One block takes the vector's own name; several are named by their distributions."""
        found: dict[object, list[int]] = {}
        for i, prior in enumerate(self.priors):
            # PyMC picks one transform for a whole variable, from which of its ends are bounded.
            lower, upper = support(prior)
            kind = prior.form, lower < self.lower, np.isinf(lower), np.isinf(upper)
            found.setdefault(prior.name if prior.name == "Default" else kind, []).append(i)
        if len(found) == 1:
            return [Block(self.name, self.coords, np.arange(len(self.priors)), self.priors)]
        dim, labels = next(iter(self.coords.items()))
        labels = labels if len(self.coords) == 1 else pd.Index(self.labels)
        blocks: list[Block] = []
        for members in found.values():
            name = f"{self.name}_{self.priors[members[0]].name.lower()}"
            name += str(len(blocks)) if any(block.name == name for block in blocks) else ""
            priors = tuple(self.priors[i] for i in members)
            coords = {f"{name}_{dim}": labels[members]}
            blocks.append(Block(name, coords, np.array(members), priors))
        return blocks


def vectors(regression: Regression) -> dict[str, Vector]:
    """The part's parameters, group effects aside, under their names without its prefix."""
    found = {}
    for name, variable in regression.variables.items():
        priors, lower = regression.coefficients.priors, -np.inf
        if scalars := regression.scalars.get(name):
            priors, lower = scalars.priors, scalars.lower
        full_name = regression.part.prefix + name
        found[name] = Vector(full_name, readable(variable.coords), variable.labels, priors, lower)
    return found


def kept_variables(spec: Spec) -> dict[str, Coords]:
    """The variables whose draws a `Run` holds, with their coordinates."""
    found: dict[str, Coords] = {}
    for regression in spec.regressions:
        found |= {vector.name: vector.coords for vector in vectors(regression).values()}
        for term in regression.group_terms:
            found[regression.part.prefix + term.effect] = readable(term.coords)
        found |= {regression.part.prefix + t.effect: t.coords for t in regression.surfaces}
    return found


def shape_of(coords: Coords) -> tuple[int, ...]:
    return tuple(len(labels) for labels in coords.values())


def readable(coords: Coords) -> Coords:
    """Labels that PyMC, nutpie and ArviZ all take: numbers, Booleans or text, and never a mix."""
    return {dim: _plain(labels) for dim, labels in coords.items()}


def _plain(labels: pd.Index) -> pd.Index:
    if isinstance(labels, pd.RangeIndex):
        return labels.rename(None)
    values = pd.Index(list(labels), tupleize_cols=False)
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "bif":
        return values
    text = [":".join(map(str, v)) if isinstance(v, tuple) else str(v) for v in values]
    return pd.Index(text, object)
