"""Normal scores, quantiles and means of a distribution known only by its log CDF and density.

Every function takes flat arrays, with one distribution for each element.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from causalimpute.arrays import Array, blocks

type Curve = Callable[..., Array]  # of the values, and then the parameters

# Past this score, 1 - F has lost half its digits, so the tail is summed from the density.
FAR = 6.0
LARGEST_SCORE = 1e6
_UNDERFLOW = -690.0  # the log of a probability that floats are about to lose
LARGEST_COUNT = 2.0**52
_NEWTON_STEPS, _ALL_STEPS = 16, 90  # 64 halvings reach any float
_NEGLIGIBLE = 60.0  # a fall in the log density
_LOGITS = np.arange(-60, 36.5, 0.5)
_SUMMED = 512
_TAILS_AT_ONCE = 1024


@dataclass(frozen=True)
class Batch:
    """Many distributions of one kind."""

    log_density_of: Curve
    log_cdf_of: Curve
    parameters: Sequence[Array]
    atoms: Sequence[Array]  # where a continuous distribution may have point masses
    discrete: bool

    def take(self, rows: Array) -> Batch:
        parameters, atoms = ([a[rows] for a in arrays] for arrays in (self.parameters, self.atoms))
        return replace(self, parameters=parameters, atoms=atoms)

    def log_density(self, y: Array) -> Array:
        return self.log_density_of(y, *self.parameters)

    def log_cdf(self, y: Array) -> Array:
        level = np.minimum(self.log_cdf_of(y, *self.parameters), 0)
        if (lost := np.isnan(level)).any():  # to overflow, at values far beyond any outcome
            level[lost] = np.where(y[lost] > 0, 0, -np.inf)
        return level

    def before(self, y: Array) -> Array:
        return y - 1 if self.discrete else np.nextafter(y, -np.inf)

    def score(self, y: Array, uniform: Array | None = None) -> Array:
        """`Phi^-1(F(y))`, or with `uniform` that far up the jump at `y`."""
        level = self.log_cdf(y)
        if uniform is not None:
            below = np.exp(self.log_cdf(self.before(y)) - level)
            level = level + np.log(uniform + (1 - uniform) * below)
        z = special.ndtri_exp(level)
        for side, far in ((1, z > FAR), (-1, ~(level > _UNDERFLOW))):
            places = np.flatnonzero(far)
            for rows in (places[block] for block in blocks(len(places), _TAILS_AT_ONCE)):
                share = np.ones(len(rows)) if uniform is None else uniform[rows]
                tail = self.take(rows).log_tail(y[rows], side, 1 - share if side > 0 else share)
                z[rows] = -side * special.ndtri_exp(np.where(tail < 0, tail, -np.inf))
        return np.clip(z, -LARGEST_SCORE, LARGEST_SCORE)

    def log_tail(self, y: Array, side: int, share: Array) -> Array:
        """The log probability above `y` (`side` 1) or below it (-1), with a share of its own."""
        own = self.log_density(y)
        span = np.abs(self._reach(y, side, own - _NEGLIGIBLE) - y)[:, None]
        if self.discrete:  # every count, or as many stretches of them that grow geometrically
            j = np.arange(_SUMMED + 1)
            edges = np.minimum(np.maximum(j, np.floor(span ** (j / _SUMMED)) * (j > 0)), span + 1)
            widths = np.diff(np.floor(edges))
            offsets = np.floor(edges[:, :-1]) + np.ceil(widths / 2)
        else:  # the trapezoid rule on a logit scale, which allows a pole at either end
            offsets = span * special.expit(_LOGITS)
            widths = offsets * special.expit(-_LOGITS) * (_LOGITS[1] - _LOGITS[0])
        terms = self._log_densities(y[:, None] + side * offsets) + np.log(widths)
        pieces = [special.logsumexp(np.where(terms < np.inf, terms, -np.inf), axis=1)]
        if self.discrete:
            pieces.append(own + np.log(share))
        for atom in self.atoms:
            weight = np.where(atom == y, share, side * (atom - y) > 0) * np.isfinite(atom)
            pieces.append(np.where(weight > 0, self.log_density(atom) + np.log(weight), -np.inf))
        return special.logsumexp(pieces, axis=0)

    def _log_densities(self, values: Array) -> Array:
        """At a row of values for each distribution."""
        repeated = self.take(np.arange(len(values)).repeat(values.shape[1]))
        flat = np.round(values.ravel()) if self.discrete else values.ravel()
        return repeated.log_density(flat).reshape(values.shape)

    def _reach(self, y: Array, side: int, least: Array) -> Array:
        """The last value to one side of `y` whose log density is above `least`."""
        near = _rank(y)
        step = _rank(np.array(side * self._limit)) // 32 - near // 32
        for _ in range(13):
            inside = self._log_densities(_unrank(near + step * np.arange(1, 32)[:, None]).T)
            near = near + step * np.cumprod(inside > least[:, None], axis=1).sum(axis=1)
            step = side * np.maximum(np.abs(step) // 31, 1)
        return np.round(_unrank(near)) if self.discrete else _unrank(near)

    @property
    def _limit(self) -> float:
        return LARGEST_COUNT if self.discrete else 1e300

    def quantile(self, z: Array, start: Array) -> Array:
        """The least value whose score reaches `z`."""
        y, pending = np.empty(len(z)), np.ones(len(z), bool)
        for atom in self.atoms:
            level = special.log_ndtr(z)
            hit = (self.log_cdf(self.before(atom)) < level) & (level <= self.log_cdf(atom))
            y[hit], pending = atom[hit], pending & ~hit
        for far in (False, True):
            if len(rows := np.flatnonzero(pending & ((np.abs(z) > FAR) == far))):
                batch = self if len(rows) == len(z) else self.take(rows)
                y[rows] = batch.search(z[rows], start[rows], far)
        return y

    def search(self, z: Array, y: Array, far: bool) -> Array:
        """Newton's method on the normal score, within a bracket that is halved when it fails."""
        found, live, batch = np.empty(len(z)), np.arange(len(z)), self
        low, high = np.full(len(z), -self._limit), np.full(len(z), self._limit)
        y = np.round(y) if self.discrete else y
        scale = None if self.discrete else self._scale()
        for step in range(_ALL_STEPS):
            level, density = batch.log_cdf(y), batch.log_density(y)
            score = batch.score(y) if far else special.ndtri_exp(level)
            reached = score >= z
            low, high = np.where(reached, low, y), np.where(reached, y, high)
            if scale is None:
                below = np.maximum(np.exp(level) - np.exp(density), 0)
                previous = batch.score(y - 1) if far else special.ndtri(below)
                done = reached & (previous < z) & (density > -np.inf)
                low = np.where(done, y - 1, low)
                done, answer = high - low <= 1, high
                steps = np.ceil((z - score) / np.minimum(score - previous, 1))
                proposal = y + np.where(reached, np.minimum(steps, -1), np.maximum(steps, 1))
            else:
                slope = np.exp(-0.5 * score**2 - density) / np.sqrt(2 * np.pi)
                proposal = scale(y, (z - score) * slope)
                # The error after a step is about the square of that before it.
                close = (np.abs(z - score) < 1e-6) & (proposal >= low) & (proposal <= high)
                done = close | (np.nextafter(low, np.inf) >= high)
                answer = np.where(close, proposal, high)
            usable = (proposal > low) & (proposal < high) & (step < _NEWTON_STEPS)
            if len(rest := np.flatnonzero(~usable & ~done)):
                ends = _rank(low[rest]), _rank(high[rest])
                middle = _unrank(ends[0] // 2 + ends[1] // 2 + (ends[0] & ends[1] & 1))
                if self.discrete:
                    middle = np.clip(np.round(middle), low[rest] + 1, high[rest] - 1)
                proposal[rest] = middle
            found[live], y = answer, proposal
            if done.all():
                break
            if done.any():
                rest = np.flatnonzero(~done)
                live, y, z, low, high = (a[rest] for a in (live, y, z, low, high))
                batch = batch.take(rest)
        return found

    def _scale(self) -> Callable[[Array, Array], Array]:
        """How to take a step: on the log or logit scale if the support suggests it, for speed."""
        below, within = self.take(np.zeros(2, int)).log_cdf(np.array([-1e-300, 1.0]))
        if below > -np.inf:
            return np.add
        if within < 0:
            return lambda y, step: y * np.exp(step / y)
        return lambda y, step: special.expit(special.logit(y) + step / (y * (1 - y)))

    def mean(self, quantile: Callable[[float], Array]) -> Array:
        """The median, plus the integral of `1 - F` above it, less that of `F` below it."""
        low, median, high = quantile(-FAR), quantile(0.0), quantile(FAR)
        if self.discrete and (high - low).max() <= _SUMMED:
            total = low.copy()
            for k in range(int((high - low).max())):
                total -= np.expm1(self.log_cdf(low + k))
            return total
        total, (nodes, weights) = median.copy(), special.roots_sh_legendre(24)
        for side, end in ((-1, low), (1, high)):
            # Nodes are evenly spread through the bulk, and geometrically through the tail.
            span = np.abs(end - median)
            scale = np.maximum(np.abs(quantile(side / 2) - median), 1e-4 * span) + 1e-300
            reach = np.arcsinh(span / scale)
            for node, weight in zip(nodes, weights):
                y = median + side * scale * np.sinh(node * reach)
                cdf = np.exp(self.log_cdf(np.floor(y) if self.discrete else y))
                total += weight * reach * scale * np.cosh(node * reach) * ((side > 0) - cdf)
        return total


def summed_log_cdf(log_density: Curve, y: Array, *parameters: Array) -> Array:
    """For counts from zero to a finite limit, whose CDF has no closed form."""
    total, live = np.zeros(len(y)), np.flatnonzero(y >= 0)
    for count in itertools.count():
        if not len(live):
            break
        mass = np.exp(log_density(np.full(len(live), count), *(p[live] for p in parameters)))
        total[live] += mass
        live = live[(y[live] > count) & ((mass > 0) | (total[live] < 0.5))]
    return np.log(total)


def _rank(x: Array) -> Array:
    """A float's place among all floats. Halving a gap in ranks suits values of any size."""
    return np.abs(x, dtype=float).view(np.int64) * np.where(x < 0, -1, 1)


def _unrank(rank: Array) -> Array:
    return np.abs(rank).view(float) * np.where(rank < 0, -1, 1)
