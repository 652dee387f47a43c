"""Mean expected outcomes of many units at every draw, at the cost of a few draws.

Across the posterior, a unit's expected outcome is nearly quadratic in its parameters, and a sum of
quadratics is one quadratic in the coefficients. Its error is measured on exact draws.
"""

import itertools
from collections.abc import Callable

import numpy as np
from numpy.polynomial import hermite_e

from causalimpute.arrays import Array, blocks, generator
from causalimpute.design import Units
from causalimpute.design.r_factors import members_of
from causalimpute.outcome_model import OutcomeModel
from causalimpute.parallel import map_threads, serial_blas
from causalimpute.posterior import Posterior

_ERROR_SHARE = 0.25  # of the Monte Carlo error of a posterior mean
_LEAST_UNITS, _LEAST_DRAWS = 500, 200  # below which exact means are as quick
_BLOCK = 4000
_CHECKS = 12
_ONE = ""  # the name of the constant 1, which makes every term of a quadratic a product of two
_SLACK = 8  # a unit is left out if its error is this many times both the tolerance and the median
_NODES, _WEIGHTS = hermite_e.hermegauss(5)
# From values at the nodes to coefficients of the normalised Hermite polynomials.
_HERMITE = hermite_e.hermevander(_NODES, 4).T * _WEIGHTS / _WEIGHTS.sum()
_HERMITE /= np.sqrt([1, 1, 2, 6, 24])[:, None]


def negligible_error(draws: int) -> float:
    """The most that an expansion may move a posterior mean, in posterior SDs."""
    return _ERROR_SHARE / max(draws, 1000) ** 0.5


def draws_to_check(extremity: Array, count: int) -> tuple[Array, Array]:
    """A stratified sample, densest among the extreme draws, and how many each stands for."""
    edges = np.unique(np.ceil(len(extremity) * np.linspace(0, 1, count + 1) ** 3).astype(int))
    return np.argsort(-extremity)[edges[:-1]], np.diff(edges)


def error_sd(error_at: Callable[[Array], Array], extremity: Array, count: int) -> float:
    """The SD over all draws of an error that is dear to compute, from `count` of their numbers."""
    chosen, weights = draws_to_check(extremity, count)
    return float(np.sqrt(np.cov(error_at(chosen), aweights=weights, ddof=0)))


@serial_blas()
def expanded_means(
    model: OutcomeModel, units: Units, code: Array, share: Array, domains: int, added: Array
) -> Array | None:
    """Sums of `share` times the units' expected outcomes, by `code`: (draws, domains, arms).

    `added` goes on each arm's linear predictor. None if an expansion would not be quicker, or if
    in any domain it is not accurate for every arm and every difference from control.
    """
    design = model.design
    if not isinstance(model, Posterior) or design.groupings or design.scale_terms is not None:
        return None
    if model.family.ranks is not None:  # its parameters are too many for a quadratic
        return None
    if len(units) < _LEAST_UNITS * domains or model.size < _LEAST_DRAWS:
        return None
    arms = [_Arm(model, k, shift) for k, shift in enumerate(added)]
    checked = draws_to_check(np.sum([arm.distance for arm in arms], axis=0), _CHECKS)
    means = np.zeros((model.size, domains, len(arms)))
    for s, members in enumerate(members_of(code, domains)):
        if len(members):
            own = (units, share) if domains == 1 else (units.take(members), share[members])
            if (found := _set_means(arms, *own, *checked)) is None:
                return None
            means[:, s] = found
    return means


def _set_means(
    arms: list[_Arm], units: Units, share: Array, chosen: Array, weights: Array
) -> Array | None:
    """The expansion, or else that plus its error in a sample of the units (a control variate)."""
    exact = np.column_stack([arm.exact(units, share, chosen) for arm in arms])
    means = np.column_stack([arm.expanded(units, share) for arm in arms])
    size, found = _LEAST_UNITS // 4, means
    while not is_accurate(found, found[chosen] - exact, weights):
        if (size := 4 * size) > len(units) / 2:
            return None
        rows = generator(0).choice(len(units), size, p=share / share.sum())
        sample = units.take(rows), np.full(size, share.sum() / size)
        errors = [arm.exact(*sample, np.arange(len(means))) - arm.expanded(*sample) for arm in arms]
        found = means + np.column_stack(errors)
    return found


def is_accurate(means: Array, errors: Array, weights: Array) -> bool:
    means, errors = (np.hstack([a, a[:, 1:] - a[:, :1]]) for a in (means, errors))
    low, high = np.quantile(means, [0.16, 0.84], axis=0)  # for an SD that no long tail inflates
    allowed = negligible_error(len(means)) * (high - low) / 2
    return bool((np.average(errors**2, axis=0, weights=weights) <= allowed**2).all())


class _Arm:
    """Sums of the units' expected outcomes under one arm."""

    def __init__(self, model: Posterior, arm: int, added: float) -> None:
        self.model, self.average, self.arm, self.added = model, model.averaged(), arm, added
        # Each parameter is `coefficients @ basis.T`, or the same for all units: `basis[:, :1]`.
        unit_vectors = Units(np.eye(model.design.maps.shape[1]))
        draws = model.parameters(unit_vectors, arm)
        zeros = {name: np.zeros((1, 1)) for name in draws}
        used = [n for n in draws if np.isnan(self._mean(zeros, {n: np.full((1, 1), np.nan)})).any()]
        self.moves = {name: draws[name] - draws[name].mean(axis=0) for name in used}
        self.roots = {
            name: np.linalg.qr(m, "r") / model.size**0.5 for name, m in self.moves.items()
        }
        self.distance = np.sum(np.linalg.qr(np.hstack(list(self.moves.values())))[0] ** 2, axis=1)

    def _mean(self, p: dict[str, Array], steps: dict[str, Array]) -> Array:
        moved = p | {name: p[name] + step for name, step in steps.items()}
        return self.model.family.mean(moved | {"eta": moved["eta"] + self.added})

    def exact(self, units: Units, share: Array, draws: Array) -> Array:
        def work(rows: slice) -> Array:
            p = self.model.parameters(units.take(rows), self.arm, draws)
            return self._mean(dict(p), {}) @ share[rows]

        pieces = blocks(len(units), max(4 * _BLOCK // len(draws), 32))
        return np.sum([np.zeros(len(draws)), *map_threads(work, pieces, None)], axis=0)

    def expanded(self, units: Units, share: Array) -> Array:
        pieces = map_threads(
            lambda rows: self._reduce(units.take(rows), share[rows]),
            blocks(len(units), _BLOCK),
            None,
        )
        kept = np.concatenate([bad for _, bad in pieces])
        total = self.exact(units.take(kept), share[kept], np.arange(self.model.size))
        moves = self.moves | {_ONE: np.ones((self.model.size, 1))}
        for a, b in pieces[0][0]:
            moment = np.sum([moments[a, b] for moments, _ in pieces], axis=0)
            total += np.sum(moves[a] @ moment * moves[b], axis=1)
        return total

    @np.errstate(all="ignore")  # a unit whose mean overflows is kept as it is
    def _reduce(self, units: Units, share: Array) -> tuple[dict[tuple[str, str], Array], Array]:
        """The quadratic's matrix for each pair of parameters, and which units it leaves out."""
        p = dict(self.average.parameters(units, self.arm))
        centre = self._mean(p, {})[0]
        x, sd, series = {_ONE: np.ones((1, len(units)))}, {}, {}
        for name, root in self.roots.items():
            columns = units.basis[:, : root.shape[1]].T
            sd[name] = np.linalg.norm(root @ columns, axis=0) + 1e-300
            x[name] = columns / sd[name]
            series[name] = _HERMITE @ (self._mean(p, {name: np.outer(_NODES, sd[name])}) - centre)
        sizes = np.abs(list(series.values())).sum(axis=0)
        error = sizes[3] + sizes[4]
        allowed = negligible_error(self.model.size) * np.median(sizes[1])
        bad = ~(error <= _SLACK * max(allowed, np.median(error)))

        terms = {(_ONE, _ONE): centre + sum(c[0] - c[2] / np.sqrt(2) for c in series.values())}
        for name, c in series.items():
            terms[name, _ONE], terms[name, name] = c[1], c[2] / np.sqrt(2)
        first, second = np.array([[1, 1, -1, -1], [1, -1, 1, -1]])
        for a, b in itertools.combinations(series, 2):
            corners = self._mean(p, {a: np.outer(first, sd[a]), b: np.outer(second, sd[b])})
            terms[a, b] = first * second / 4 @ corners
        moments = {
            (a, b): x[a] * np.where(bad, 0, c * share) @ x[b].T for (a, b), c in terms.items()
        }
        return moments, bad
