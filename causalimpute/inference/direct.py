"""The direct sampler: a Gaussian model's posterior with no gradient and nothing to compile.

Scales are proposed from tabulated slices of their marginal posterior, and coefficients from their
normal distribution given those. A Metropolis-Hastings step against the true joint density makes
the result exact whatever the proposal's error. On ordinary data it accepts about 99 in 100.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from causalimpute import priors
from causalimpute.arrays import Array, blocks
from causalimpute.inference.conditional import Conditional, SingleLevel
from causalimpute.inference.profile import Profile, Ridge, Slices
from causalimpute.inference.sampler import (
    Declined,
    Draws,
    Sampler,
    beyond_kernel,
    metropolis_statistics,
)
from causalimpute.inference.two_level import TwoLevel
from causalimpute.parallel import map_threads, progress, serial_blas
from causalimpute.posterior import Settings
from causalimpute.spec import Regression

_MAX_GROUP_VALUES = 100_000  # reduced groups x scales x coefficients: the cost of one draw
_MAX_THINNING = 30
_WARM_UP = 20
_WORK_PER_TASK = 2**24  # in multiplications, roughly
_REPEATS = 0.02  # the share of kept draws that may equal the one before


def obstacle(regression: Regression) -> str | None:
    """Why the direct sampler cannot do this regression, if it cannot."""
    if not regression.part.likelihood.conjugate:
        return f"its likelihood is {regression.part.likelihood.name}, not Gaussian"
    if reason := beyond_kernel(regression):
        return reason
    if others := regression.coefficients.other_than_normal:
        return f"a coefficient has the prior {regression.coefficients.priors[others[0]]}"
    if sum(len(grouping.terms) for grouping in regression.groupings) > 1:
        return "more than one coefficient varies by group"
    return None


@serial_blas()
def sample_direct(
    regression: Regression, settings: Settings, rng: np.random.Generator, label: str | None
) -> Draws:
    draws, chains = settings.draws, settings.chains
    model = TwoLevel(regression) if regression.groupings else SingleLevel.of(regression)
    if isinstance(model, TwoLevel) and model.values_per_draw > _MAX_GROUP_VALUES:
        raise Declined(
            "with so many groups of different sizes it is too large to integrate quickly"
        )
    proposal, thinning = _tune(_find_modes(model), rng)
    steps = _WARM_UP + draws * thinning
    quick = model.size * thinning < 100 and not proposal.conditional.dense

    cost = model.size * (model.values_per_draw if isinstance(model, TwoLevel) else model.size)
    per_task = int(np.clip(_WORK_PER_TASK // cost, 64, 4096))

    def chain(stream: np.random.Generator) -> dict[str, Array]:
        # Proposals are independent. In short tasks they use every core, and Ctrl-C need not wait.
        pieces = blocks(steps, steps if quick else per_task)
        sizes = [piece.stop - piece.start for piece in pieces]
        tasks = list(zip(sizes, stream.spawn(len(sizes))))
        proposed = map_threads(lambda task: proposal.draw(*task), tasks, None)
        log_scales, u, weight = map(np.concatenate, zip(*proposed))
        kept = _metropolis(weight, stream)[_WARM_UP + thinning - 1 :: thinning]
        values = proposal.conditional.values(u[kept], log_scales[kept], stream)
        return values | {"moved": np.diff(kept, prepend=-1) > 0}

    runs = []
    with progress(chains, None if quick else label) as bar:
        for stream in rng.spawn(chains):
            runs.append(chain(stream))
            bar.update()
    values = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    moved = values.pop("moved")
    return values, metropolis_statistics(moved * 1.0)


DIRECT = Sampler("direct", obstacle, sample_direct)


def _slice(conditional: Conditional, through: Array, k: int) -> Profile:
    """The marginal posterior along log scale `k`, with the others held at `through`."""
    scale = conditional.scales[k]

    def log_density(x: Array) -> Array:
        points = np.tile(through, (len(x), 1))
        points[:, k] = x
        return conditional.propose(points)[1]

    hints = priors.quantiles(scale.prior)[::16]
    hints = np.log(hints[hints > 0])
    # Just inside, since exp(log(bound)) may round to the wrong side.
    bounds = np.log(np.clip(scale.bounds, 1e-150, 1e150)) + np.array([1e-12, -1e-12])
    near = hints[np.abs(hints - through[k]) < 30]
    return Profile(log_density, through[k], (2 * scale.count) ** -0.5, bounds, near)


@dataclass(frozen=True)
class _Mode:
    conditional: Conditional
    point: Array
    slices: list[Profile]

    @property
    def log_mass(self) -> float:
        return self.slices[-1].top + sum(profile.log_mass for profile in self.slices)


def _climb(model: Conditional, start: Array) -> _Mode:
    """Coordinate ascent. The diagonal marginal is a lower bound that is tight at its reference."""
    for k, scale in enumerate(model.scales):
        if not scale.bounds[0] < np.exp(start[k]) < scale.bounds[1]:
            lower, upper = scale.bounds
            start[k] = np.log(lower + min(upper - lower, max(lower, upper * (lower == 0))) / 2)
    point = start
    for _ in range(50):
        conditional, slices = model.near(point), []
        point = point.copy()
        for k in range(len(point)):
            slices.append(_slice(conditional, point, k))
            point[k] = slices[-1].mode
        if sum(profile.gain for profile in slices) < 0.5:
            break
    return _Mode(conditional, point, slices)


def _find_modes(model: Conditional) -> list[_Mode]:
    """The modes that matter, best first.

    There can be several when priors or arms disagree, since any arm may take the blame with a
    large scale. That needs a misfit comparable to an arm's own residuals, so is rarely searched.
    """
    start = np.log([scale.start for scale in model.scales])
    modes = [_climb(model, start.copy())]
    if modes[0].conditional.in_conflict(modes[0].point):
        single = np.eye(len(start))
        for blamed in np.unique(np.vstack([single, 1 - single, single.sum(axis=0)]), axis=0)[1:]:
            mode = _climb(model, start + 14 * blamed)
            # A mode is new if it lies far down some slice of each known one.
            if all(_depth(known_mode.slices, mode.point) > 3 for known_mode in modes):
                modes.append(mode)
    modes.sort(key=lambda mode: -mode.log_mass)
    return [mode for mode in modes if mode.log_mass > modes[0].log_mass - 15]


def _depth(slices: list[Profile], point: Array) -> float:
    return -sum(float(s.log_density(x)) + s.log_mass for s, x in zip(slices, point))


@dataclass
class _Proposal:
    """A mixture for the log scales, and the coefficients given those."""

    conditional: Conditional
    components: list[Slices | Ridge]
    shares: Array

    def densities(self, log_scales: Array) -> Array:
        return np.array([component.log_density(log_scales) for component in self.components])

    def draw(self, size: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Log scales, coefficients and their log importance weights."""
        chosen = rng.choice(len(self.shares), size, p=self.shares)
        log_scales = np.empty((size, len(self.conditional.scales)))
        for c, component in enumerate(self.components):
            if len(rows := np.flatnonzero(chosen == c)):
                log_scales[rows] = component.draw(len(rows), rng)
        impossible = np.isnan(log_scales).any(axis=1)
        log_scales[impossible] = np.log([scale.start for scale in self.conditional.scales])
        noise = rng.standard_normal((size, self.conditional.size))
        u, ratio = self.conditional.propose(log_scales, noise)
        density = np.logaddexp.reduce(self.densities(log_scales) + np.log(self.shares)[:, None])
        return log_scales, u, np.where(impossible, -np.inf, ratio - density)


def _tune(modes: list[_Mode], rng: np.random.Generator) -> tuple[_Proposal, int]:
    """Improve the proposal until it is nearly always accepted; thin to make up what is left."""
    conditional = modes[0].conditional
    shares = softmax([mode.log_mass for mode in modes])
    proposal = _Proposal(conditional, [Slices(mode.slices) for mode in modes], shares)
    if not conditional.dense and (len(modes) > 1 or _too_rough(proposal, rng)):
        conditional.dense = True
        proposal.components = [_slices(conditional, mode.point) for mode in modes]
    for attempt in range(5):
        log_scales, _, weight = proposal.draw(2000 if attempt else 500, rng)
        weight = softmax(weight)
        thinning = _thinning(weight)
        if thinning <= 3 + attempt or attempt == 4:
            break
        proposal.components += Ridge.fitted(log_scales, weight)
        if attempt:
            centres = log_scales[rng.choice(len(weight), 8, p=weight)]
            proposal.components += [_slices(conditional, centre) for centre in centres]
        densities = proposal.densities(log_scales)
        shares = np.full(len(densities), 1 / len(densities))
        for _ in range(10):  # EM, with a floor so that no region is abandoned
            shares = softmax(densities + np.log(shares)[:, None], axis=0) @ weight + 0.003
        proposal.shares = shares / shares.sum()
    return proposal, thinning


def _too_rough(proposal: _Proposal, rng: np.random.Generator) -> bool:
    """Whether to factor for every draw. Its cost is cubic, so large models resist longer."""
    conditional, log_scales = proposal.conditional, proposal.draw(400, rng)[0]
    noise = rng.standard_normal((len(log_scales), conditional.size))
    error = conditional.propose(log_scales, noise)[1] - conditional.propose(log_scales)[1]
    return bool(error.var() > min((conditional.size / 100) ** 3, 0.5))


def _slices(conditional: Conditional, through: Array) -> Slices:
    return Slices([_slice(conditional, through, k) for k in range(len(through))])


def _thinning(weight: Array) -> int:
    """The steps after which the chain has almost surely moved, from weights that sum to 1."""
    weight = np.sort(weight[weight > 0])
    lighter = np.arange(len(weight))
    stay = (lighter - (np.cumsum(weight) - weight) / weight) / len(weight)
    steps = np.arange(1, _MAX_THINNING)
    return 1 + int(np.sum(stay ** steps[:, None] @ weight > _REPEATS))


def _metropolis(weight: Array, rng: np.random.Generator) -> Array:
    """The proposal that an independence chain holds after each step."""
    bids = (weight + rng.standard_exponential(len(weight))).tolist()
    held, held_weight, path = 0, -np.inf, []
    for step, (bid, own) in enumerate(zip(bids, weight.tolist())):
        if bid > held_weight:
            held, held_weight = step, own
        path.append(held)
    return np.array(path)
