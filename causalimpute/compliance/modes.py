"""The modes of a mixture's posterior, and one nearly normal density that stands for them all."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalimpute import priors
from causalimpute.arrays import Array
from causalimpute.compliance.density import Density
from causalimpute.inference.sampler import Declined
from causalimpute.inference.search import are_separate

_STARTS = 10
_ROWS = 5_000  # on which the modes are first sought
_MOST_STEPS, _MOST_GUESSES = 400, 6
_CLOSE = 1e-3  # the search ends within this many posterior SDs, squared, of a mode
_NEGLIGIBLE = 1e-3  # of the largest mode's mass


@dataclass(frozen=True)
class Modes:
    """Near mode `k`, the posterior is about that of `centres[k] + z @ spreads[k]`, `z` normal."""

    density: Density
    centres: Array
    spreads: Array
    log_masses: Array

    def folded(self, z: Array, value: bool) -> tuple[Array, Array]:
        """The log density of `z`, whichever mode it is measured from, and its gradient.

        Each position is shared among the modes as their normal approximations would share it, and
        the shares are laid over each other (Wang, Jones and Meng's Warp-U). Chains that sample this
        have no valley to cross, and `unfolded` makes their draws exactly the posterior's.
        """
        _, heights, gradients = self._under_each(z)
        total = special.logsumexp(heights, axis=0)
        return total, np.sum(np.exp(heights - total)[..., None] * gradients, axis=0)

    def unfolded(self, z: Array, rng: np.random.Generator) -> Array:
        positions, heights, _ = self._under_each(z)
        chosen = np.argmax(heights + rng.gumbel(size=heights.shape), axis=0)
        return positions[chosen, np.arange(len(z))]

    def _under_each(self, z: Array) -> tuple[Array, Array, Array]:
        """Positions, folded log densities and their gradients, as (modes, draws, ...)."""
        positions = self.centres[:, None] + z @ self.spreads
        flat, inverses = np.concatenate(positions), np.linalg.inv(self.spreads)
        height, gradient = self.density.evaluate(flat)
        # The normal mixture at those positions.
        scores = (flat - self.centres[:, None]) @ inverses
        peaks = self.log_masses + np.linalg.slogdet(inverses)[1]
        normals = peaks[:, None] - np.sum(scores**2, axis=2) / 2
        mixture = special.logsumexp(normals, axis=0)
        gradient += np.sum(np.exp(normals - mixture)[..., None] * (scores @ inverses.mT), axis=0)
        heights = self.log_masses[:, None] + (height - mixture).reshape(-1, len(z))
        heights = np.where(np.isnan(heights), -np.inf, heights) - np.sum(z**2, axis=1) / 2
        gradients = np.nan_to_num(gradient).reshape(positions.shape) @ self.spreads.mT - z
        return positions, heights, gradients


def find_modes(density: Density, rng: np.random.Generator) -> Modes:
    """Those that matter, of the modes reached from scattered starts; the largest first."""
    start, prior_spread = _prior(density)
    starts = start + 0.4 * rng.standard_normal((_STARTS, density.size)) @ prior_spread
    starts[0] = start
    # The default priors carry about the information of a sixth of a unit.
    spread = prior_spread / np.sqrt(1 + density.spec.design.size / 3)
    some = density.thinned(_ROWS)
    positions, heights = _climb(some, starts, spread)
    distinct: list[Array] = []
    for position in positions[np.argsort(-heights)][: np.isfinite(heights).sum()]:
        if all(are_separate(some.height, position, higher) for higher in distinct):
            distinct.append(position)
    found: list[tuple[Array, Array, float]] = []
    for position in distinct:
        own = _laplace(some, position, spread)
        (position,), (height,) = _climb(density, position[None].copy(), own)
        if found and not height > found[0][2] - np.linalg.slogdet(found[0][1])[1] - 5 * len(own):
            continue
        # A climb that stalled on the way can end, when resumed, at a mode that is already known.
        if all(are_separate(density.height, position, centre) for centre, *_ in found):
            own = _laplace(density, position, own)
            found.append((position, own, height + np.linalg.slogdet(own)[1]))
    if not found:
        raise Declined("the search for its mode overflowed")
    centres, spreads, masses = map(np.array, zip(*sorted(found, key=lambda mode: -mode[2])))
    kept = masses > masses[0] + np.log(_NEGLIGIBLE)
    return Modes(density, centres[kept], spreads[kept], masses[kept] - masses[0])


def _prior(density: Density) -> tuple[Array, Array]:
    """The default priors' centre as a position, and roughly their spread."""
    start = np.hstack([regression.default_point for regression in density.spec.regressions])
    spread = np.eye(density.size)
    for regression in density.spec.regressions:
        places = density.places[f"{regression.part.prefix}beta"]
        spread[np.ix_(places, places)] = np.linalg.inv(regression.coefficients.root).T
    for j, coordinate in density.held.items():
        if coordinate.bounded is not None:
            inside = coordinate.positions(np.array([start[j], priors.median(density.priors[j])]))
            start[j], spread[j], spread[:, j] = inside[0] if len(inside) else 0.0, 0, 0
            spread[j, j] = 1.5
    return start, spread


def _climb(density: Density, positions: Array, spread: Array) -> tuple[Array, Array]:
    """BFGS from every start at once, since one call of the density costs about as much as ten."""
    heights, slopes = density.evaluate(positions)
    heights, slopes = np.where(np.isnan(heights), -np.inf, heights), slopes @ spread.T
    identity = np.eye(density.size)
    inverses, shares = np.tile(identity, (len(positions), 1, 1)), np.ones(len(positions))
    for _ in range(_MOST_STEPS):
        steps = np.matvec(inverses, slopes)
        promised = np.vecdot(steps, slopes)
        live = np.flatnonzero((promised > _CLOSE) & (shares > 1e-10))
        if not len(live):
            break
        step = shares[live, None] * steps[live]
        height, slope = density.evaluate(positions[live] + step @ spread)
        # A start that gained too little tries a shorter step in the next round (Armijo's rule).
        gained = height > heights[live] + 0.05 * shares[live] * promised[live]
        shares[live] = np.where(gained, np.minimum(4 * shares[live], 1), shares[live] / 4)
        for i, s, reached, g in zip(live[gained], *(a[gained] for a in (step, height, slope))):
            change = slopes[i] - g @ spread.T
            if (curvature := s @ change) > 0:
                turn = identity - np.outer(s, change) / curvature
                inverses[i] = turn @ inverses[i] @ turn.T + np.outer(s, s) / curvature
            else:
                inverses[i] *= 2
            positions[i], heights[i], slopes[i] = positions[i] + s @ spread, reached, g @ spread.T
    return positions, heights


def _laplace(density: Density, mode: Array, spread: Array) -> Array:
    """The spread that the curvature at a mode implies, by differences along a guess at it.

    A guess that is far too wide measures the curvature elsewhere, so each result is the next guess.
    """
    for _ in range(_MOST_GUESSES):
        steps = 0.2 * np.vstack([spread, -spread])
        gradients = density.evaluate(mode + steps, False)[1] @ spread.T
        hessian = np.subtract(*np.split(gradients, 2)) / 0.4
        values, vectors = np.linalg.eigh(-(hessian + hessian.T) / 2)
        values = np.maximum(np.abs(values), 1e-6)
        spread = (vectors / np.sqrt(values)).T @ spread
        if values.min() > 1 / 4 and values.max() < 4:
            break
    return spread
