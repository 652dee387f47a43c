"""The Gibbs sampler, for regressions with `s()` or `flex()`. It draws from sums over the rows."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from causalimpute import priors
from causalimpute.arrays import Array
from causalimpute.effects.expansion import negligible_error
from causalimpute.exceptions import CausalImputeError
from causalimpute.inference.convergence import diagnose
from causalimpute.inference.resampling import effective_size, resample, truncated_weights
from causalimpute.inference.sampler import Declined, Draws, Sampler, metropolis_statistics
from causalimpute.parallel import map_threads, serial_blas
from causalimpute.posterior import Settings
from causalimpute.spec import Regression
from causalimpute.spec.surfaces import Linear, has_quadratic, log_priors
from causalimpute.spec.terms import Constant
from causalimpute.surfaces.chain import Chain, Problem
from causalimpute.surfaces.likelihood import Columns, Observations

_SCANS, _DRAWS_PER_SCAN = 6, 4  # between updates of the scales, if there are features to select
_WARM_UP = {True: 8, False: 30}  # updates of the scales, by whether those are seldom
_PILOTS, _PILOT_ROWS = 8, 20_000
_MOST_PASSES = 10  # over all the rows, after pilots on a sample of them
_SETTLED = 0.2  # a pass that moves the linear predictors less leaves the next nothing to do
_REMAINDER_ROWS = 2500
# Draws for each that is kept, passes over the features in a scan, and the R-hat that ends it.
_EFFORTS = (1, 1, 1.008), (1, 4, 1.008), (2, 20, np.inf)
_LEAST_TO_JUDGE = 500  # draws in a chain
_LEAST_EFFECTIVE = 0.5  # draws after reweighting, for each one that is kept

type _Sample = list[Array]  # one chain's coefficients, scales of the noise, and other scales


def _obstacle(regression: Regression) -> str | None:
    likelihood = regression.part.likelihood
    if not regression.surfaces:
        return "it has no s() or flex() term"
    others = (term for predictor in regression.predictors[1:] for term in predictor.terms)
    if regression.groupings or not all(isinstance(term, Constant) for term in others):
        return "it has multilevel terms, or sigma="
    if regression.coefficients.other_than_normal:
        return "a coefficient's prior is neither normal nor flat"
    return None if has_quadratic(likelihood) else "its family is not Gaussian, Bernoulli or Poisson"


def refuse_other_samplers(regression: Regression, settings: Settings) -> None:
    """NUTS cannot switch features on and off."""
    if regression.is_flexible and settings.sampler not in ("auto", "gibbs"):
        raise CausalImputeError('Only the Gibbs sampler fits flex(). Use sampler="auto".')
    if regression.is_flexible and (reason := _obstacle(regression)):
        raise CausalImputeError(
            f'flex() cannot be fitted, since {reason}. Use ci.Prior("Normal", ...), or write '
            "smooths in place of flex(), as treat * (s(age) + s(income))."
        )


class _Setup:
    """The regression's coefficients in the order that a chain takes: fixed, dense and sparse."""

    def __init__(self, regression: Regression) -> None:
        self.regression, basis = regression, regression.cells.units.basis
        parts = regression.part.likelihood, regression.cells, regression.maps
        self.linear = Linear(*parts, regression.coefficients)
        self.terms = sorted(regression.surfaces, key=lambda term: len(term.surface.log_odds))
        self.columns: Columns = self.linear.columns
        self.scalars = [regression.scalars[term.sd.name] for term in self.terms]
        self.first_blocks = np.cumsum([0, *(len(own.priors) for own in self.scalars)])
        for term in self.terms:
            self.columns = self.columns.beside(
                lambda rows, term=term: term.columns(basis[rows]),  # type: ignore[misc]
                term.surface.maps,
            )
        self.sigma = regression.scalars.get("sigma")
        self.noise_priors = log_priors(self.sigma)
        self.scale_priors = [prior for own in self.scalars for prior in log_priors(own)]

    def problem(self, data: Observations) -> Problem:
        block = [term.surface.block + first for term, first in zip(self.terms, self.first_blocks)]
        return Problem(
            *data.sums(self.columns, pooled=len(self.noise_priors) < 2),
            self.noise_priors,
            self.linear.known,
            np.concatenate(block),
            self.terms[-1].surface.log_odds,
            self.scale_priors,
        )

    def start(self, problem: Problem, rng: np.random.Generator) -> Chain:
        """With scattered scales, and the noise that the search's features leave."""
        scales = np.array([priors.median(p) for own in self.scalars for p in own.priors])
        scales = np.abs(scales) * np.exp(rng.uniform(-2, 0, len(scales)))
        pieces = np.split(scales, self.first_blocks[1:-1])
        scales = np.concatenate([own.inside(piece) for own, piece in zip(self.scalars, pieces)])
        noise = np.ones(1)
        if self.sigma is not None:
            spread = np.sqrt(problem.sums[:, -1, -1].sum() / problem.counts.sum())
            noise = self.sigma.inside(np.full(len(problem.counts), spread))
        chain = Chain(problem, noise, scales, self.terms[-1].surface.start, rng)
        for _ in range(3):
            chain.advance(0, 1)
        return chain

    def named(self, coefficients: Array, noise: Array, scales: Array) -> dict[str, Array]:
        regression = self.regression
        sizes = [regression.maps.shape[2], *(len(term.surface.source) for term in self.terms)]
        beta, *effects = np.hsplit(coefficients, np.cumsum(sizes)[:-1])
        values = {"beta": beta + regression.coefficients.mean}
        for term, own, sd in zip(self.terms, effects, np.hsplit(scales, self.first_blocks[1:-1])):
            values |= {term.effect: own, term.sd.name: sd}
        return values if self.sigma is None else values | {"sigma": noise}


def _expansion(setup: _Setup, rng: np.random.Generator) -> tuple[Observations, Problem]:
    """The likelihood itself if it is normal. Otherwise pilot runs find where to expand it."""
    data = setup.linear.observations
    if data.likelihood.conjugate:
        return data, setup.problem(data)
    sample = data.sample(_PILOT_ROWS, rng)
    chain = setup.start(setup.problem(sample), rng)
    for pilot in range(_PILOTS):
        # The last runs are longer, since their Monte Carlo error stays in the quadratic.
        draws = np.vstack(
            [chain.advance(_SCANS, _DRAWS_PER_SCAN)[0] for _ in range(max(2 * pilot - 8, 2))]
        )
        sample = sample.recentred(setup.columns, draws)
        chain.problem = setup.problem(sample)
    if len(data.y) <= _PILOT_ROWS:
        return sample, chain.problem
    # A sample may hold few of a rare outcome's events, or none, and so be far from the posterior.
    for position in range(_MOST_PASSES):
        draws = np.vstack([chain.advance(_SCANS, _DRAWS_PER_SCAN)[0] for _ in range(3)][1:])
        before, data = data.mean, data.recentred(setup.columns, draws)
        chain.problem = setup.problem(data)
        moved = np.sqrt(np.average((data.mean - before) ** 2, weights=data.working()[1]))
        if position and moved < _SETTLED:
            break
    return data, chain.problem


def _run(chain: Chain, size: int, scans: int, draws: int) -> _Sample:
    steps = [chain.advance(scans, draws) for _ in range(-(-size // (scans * draws)))]
    return [np.vstack(part)[:size] for part in zip(*steps)]


def _until_agreed(
    chains: list[Chain], run: Callable[..., _Sample], size: int, efforts: int, label: str | None
) -> list[_Sample]:
    """If the chains disagree, they go on with more work between draws.

    What mixes slowly is the choice between sets of features that fit alike and extrapolate unalike.
    """
    for spacing, passes, enough in _EFFORTS[:efforts]:
        for chain in chains:
            chain.passes = passes
        runs = map_threads(partial(run, size=size * spacing), chains, label)
        found = [[part[::spacing] for part in own] for own in runs]
        fixed = np.vstack([own[0][:, : chains[0].problem.fixed] for own in found])
        if size < _LEAST_TO_JUDGE or not diagnose(fixed, len(chains))["r_hat"].max() > enough:
            break
    return found


def _resampled_run(
    run: Callable[..., _Sample], setup: _Setup, data: Observations, chain: Chain, size: int
) -> _Sample:
    """Twice the draws from the quadratic's posterior, resampled to the exact one."""
    found = run(chain, size=2 * size)
    some = found[0][:: max(size // 16, 1)]
    if data.remainder(setup.columns, some).std() < negligible_error(size):
        return [part[::2] for part in found]
    log_ratios = data.remainder(setup.columns, found[0])
    if setup.regression.is_flexible:  # no other sampler could take over
        weights = truncated_weights(log_ratios, size)
    elif not effective_size(weights := special.softmax(log_ratios)) > _LEAST_EFFECTIVE * size:
        raise Declined("its posterior is too far from normal")
    chosen = resample(weights, size, chain.rng)
    return [part[chosen] for part in found]


@serial_blas()
def _draw(
    regression: Regression, settings: Settings, rng: np.random.Generator, label: str | None
) -> Draws:
    setup, flexible = _Setup(regression), regression.is_flexible
    data, problem = _expansion(setup, rng)
    copies = 1 if regression.part.likelihood.conjugate else 2
    # A smooth's scales are reported, so they are drawn often. Those of flex() need not be.
    seldom = len(setup.terms) == 1 and len(problem.log_odds) > 0
    scans, draws = (_SCANS, _DRAWS_PER_SCAN * copies) if seldom else (1, 2 * copies)
    run = partial(_run, scans=scans, draws=draws)
    chains = [setup.start(problem, own) for own in rng.spawn(settings.chains)]
    warm_up = (settings.tune or _WARM_UP[seldom]) * scans * draws
    map_threads(partial(run, size=warm_up), chains, None)
    if copies > 1:
        rows = data.remainder_sample(_REMAINDER_ROWS, rng) if flexible else data
        run = partial(_resampled_run, run, setup, rows)
    # With both, a draw is dear, and no effort settles which of the two has a shared covariate.
    efforts = len(_EFFORTS) - (flexible and not seldom)
    found = _until_agreed(chains, run, settings.draws, efforts, label)
    values = setup.named(*(np.vstack(part) for part in zip(*found)))
    return values, metropolis_statistics(np.ones(settings.draws * settings.chains))


GIBBS = Sampler("gibbs", _obstacle, _draw)
