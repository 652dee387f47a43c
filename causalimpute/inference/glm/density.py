"""The log posterior of a regression, as a function of unbounded numbers."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol

import numpy as np

from causalimpute import priors
from causalimpute.arrays import Array
from causalimpute.families import Parameters
from causalimpute.inference.glm.coordinate import Coordinate
from causalimpute.inference.glm.rows import Block, Layout, map_blocks
from causalimpute.spec import Regression


class Term(Protocol):
    """A share of one arm's log likelihood: a `Block` of rows, or a polynomial in their place."""

    @property
    def arm(self) -> int: ...

    def evaluate(
        self, coefficients: Array, own: Parameters, value: bool, gradient: bool
    ) -> tuple[Array, Array]: ...

    def information(self, coefficients: Array, own: Parameters) -> tuple[Array, Array]: ...


class Density:
    """A point is `beta` and then the family's parameters; a position is a point's coordinates.

    A parameter with a prior of its own is `held` to a `Coordinate`. The other coefficients, whose
    priors are normal, are measured from where the held ones lead them, by `follow`.
    """

    def __init__(self, regression: Regression, terms: list[Term] | None = None) -> None:
        """`terms` stand for the rows, if the regression's cells are only a sample of them."""
        self.regression, self.width = regression, regression.maps.shape[2]
        self.layout = Layout.of(regression)
        self.loadings = self.layout.loadings
        self.blocks: list[Term] = terms or list(self.layout.blocks(regression.cells))
        self.places, self.size = regression.places, regression.size
        separate = regression.separate_priors.items()
        self.priors = {j: prior for j, (prior, _) in separate}
        self.held = {j: Coordinate.between(*bounds) for j, (_, bounds) in separate}
        self.follow = np.zeros((len(self.held), self.size))

    def rows_of(self, arm: int) -> list[Block]:
        return [term for term in self.blocks if term.arm == arm and isinstance(term, Block)]

    def own(self, arm: int) -> dict[str, int]:
        """Where this arm's family parameters are in a point."""
        places = self.places
        return {name: places[name][arm % len(places[name])] for name in self.regression.scalars}

    def point(self, position: Array) -> Array:
        point = position.copy()
        for j, coordinate in self.held.items():
            point[..., j] = coordinate.value(position[..., j])
        return point + point[..., list(self.held)] @ self.follow if self.held else point

    def log_priors(self, position: Array, point: Array, places: Iterable[int]) -> Array:
        """Each of these held parameters' prior, with its Jacobian. Zero for the others."""
        density, sharing = np.zeros(point.shape), defaultdict(list)
        for j in places:
            density[..., j] = self.held[j].log_slope(position[..., j])
            sharing[self.priors[j]].append(j)
        for prior, members in sharing.items():
            density[..., members] += priors.log_density(prior, point[..., members])
        return density

    def log_likelihood(
        self, terms: Sequence[Term], point: Array, beside: Array | None = None, value: bool = True
    ) -> tuple[Array, Array]:
        """The value at (draws, size) points and, if `beside` is given, its gradient in `beta`.

        In the gradient's other places is the rise on moving that one parameter to `beside`.
        """
        sloped = beside is not None
        value = value or self.size > self.width  # those rises are differences of values
        arms = []
        for k, loading in enumerate(self.loadings):
            places, own = self.own(k), {}
            for v, (name, j) in enumerate(places.items(), 1):
                own[name] = np.tile(point[:, j], (1 + len(places) * sloped, 1))
                if beside is not None:
                    own[name][v] = beside[:, j]
            arms.append((point[:, : self.width] @ loading.T, own))
        results = map_blocks(lambda term: term.evaluate(*arms[term.arm], value, sloped), terms)
        total, gradient = np.zeros(len(point)), np.zeros(point.shape)
        for term, (values, slopes) in zip(terms, results):
            total += values[0]
            gradient[:, : self.width] += slopes @ self.loadings[term.arm]
            for j, moved in zip(self.own(term.arm).values(), values[1:]):
                gradient[:, j] += moved - values[0]
        return total, gradient

    def log_posterior(
        self, position: Array, point: Array, known: Array, places: Iterable[int]
    ) -> Array:
        """The exact value, with the normal priors `known` and these held parameters' priors."""
        prior = self.log_priors(position, point, places).sum(axis=1)
        prior -= np.sum(prior_errors(known, point) ** 2, axis=1) / 2
        return self.log_likelihood(self.blocks, point)[0] + prior

    def evaluate(
        self, terms: Sequence[Term], steps: Array, position: Array, value: bool
    ) -> tuple[Array, Array]:
        """The log posterior (if `value`) and its gradient, at (draws, size) positions.

        Where the family gives no derivative it is a difference over `steps`. That only steers the
        proposals, so its error cannot bias the draws.
        """
        positions = np.stack([position, position + steps])
        points = self.point(positions)
        point, beside = points
        total, gradient = self.log_likelihood(terms, point, beside, value)
        known, held = self.regression.coefficients.normal_rows, list(self.held)
        error = prior_errors(known, point)
        total -= np.sum(error**2, axis=1) / 2
        gradient[:, : self.width] -= error @ known[:, :-1]
        if held:
            log_priors = self.log_priors(positions, points, held)
            total += log_priors[0].sum(axis=1)
            for j, coordinate in self.held.items():
                log_priors[..., j] -= coordinate.ripple(positions[..., j])
            here, there = log_priors
            gradient[:, held] += gradient @ self.follow.T
            rise = gradient * np.where(np.arange(self.size) < self.width, beside - point, 1)
            gradient[:, held] = ((rise + there - here) / steps)[:, held]
        return total, gradient


def prior_errors(known: Array, point: Array) -> Array:
    """The residuals of normal priors that are written as observations `[row, target]`."""
    return point[..., : known.shape[1] - 1] @ known[:, :-1].T - known[:, -1]
