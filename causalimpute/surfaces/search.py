"""The search for the few hundred features, among billions, that have any posterior probability.

Each round adds the candidates that best explain the residuals and the neighbours of those in use,
samples the posterior briefly, and keeps whichever have a chance. Its random numbers are fixed, so
the same data give the same features.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalimpute.arrays import Array, generator
from causalimpute.surfaces.candidates import EVERY_ARM, Candidate, Screen, Space, parents_of
from causalimpute.surfaces.chain import Chain, LogPrior, Problem
from causalimpute.surfaces.features import Features, Product
from causalimpute.surfaces.likelihood import Columns, Observations, loaded
from causalimpute.surfaces.surface import Surface, departures, moments

# A surface has these blocks for the baseline, and the same again for the effect.
BLOCKS = ("slopes", "remainder", "features")
_SLOPES, _REMAINDER, _FEATURES = range(3)

_MOST_ROUNDS, _BASELINE_ROUNDS, _QUIET_ROUNDS = 18, 2, 3
_FIRST_ROWS, _GROWTH, _LATER_ROUNDS = 10_000, 7, 3
_PARENTS, _SCREENED, _NEIGHBOURS = 60, 100, 160  # in each round
_KEPT, _FINAL = 150, 170
_RANDOM_FEATURES = 40
_FEWEST_UNITS = 5  # that a feature must set apart, or it would fit single outliers
_NEGLIGIBLE = 1e-3  # as a feature's chance


@dataclass(frozen=True)
class Setting:
    """What the search needs of the rest of the model. `inputs` and `fixed` cover every row."""

    inputs: Array  # (inputs, rows), standardised
    count: Array
    favoured: int  # how many inputs, at the end, are propensity scores
    crossed: bool
    fixed: Columns
    known: Array  # as for `Problem`, as is the next
    noise_priors: Sequence[LogPrior]
    scale_prior: LogPrior
    unit: float  # of the linear predictor


def find_surface(setting: Setting, data: Observations) -> Surface:
    search, size, rounds = _Search(setting), _FIRST_ROWS, _MOST_ROUNDS
    while True:  # what a sample of the rows can find, it finds more cheaply
        whole = 2 * size > len(data.y)
        search.run(data if whole else data.sample(size, generator(0)), rounds)
        if whole:
            return search.finish(data)
        size, rounds = size * _GROWTH, _LATER_ROUNDS


class _Search:
    def __init__(self, setting: Setting) -> None:
        self.setting, self.rng, self.arms = setting, generator(0, 1), len(setting.fixed.maps)
        arms = (EVERY_ARM, *range(self.arms * setting.crossed))
        self.space = Space.of(setting.inputs, setting.count, arms)
        self.lines = [(self.space.simplest(i),) for i in range(len(setting.inputs))]
        self.pool: list[Candidate] = []
        self.heights: dict[Product, float] = {}  # root mean squares where they are not zero
        self.chance, self.values = np.zeros((2, 0))
        self.noise = np.array([setting.unit] * len(setting.noise_priors) or [1.0])
        self.scales = setting.unit * np.array([0.1, 0.3, 0.3])
        self.latest: tuple[Columns, Array] | None = None  # the last round's columns and draws

    def run(self, data: Observations, rounds: int) -> None:
        """Until so many rounds are done, or several in turn have not improved the fit."""
        screen = Screen(self.space, self.setting.inputs[:, data.row], data.arm)
        if self.latest is not None:
            data = data.recentred(*self.latest)
        best, quiet = -np.inf, 0
        for position in range(rounds):
            self._keep(_KEPT)
            proposals = self._proposals(screen, data)
            if rounds == _MOST_ROUNDS and position < _BASELINE_ROUNDS:
                # Or each arm would get features of its own for what the arms share.
                proposals = [candidate._replace(arm=EVERY_ARM) for candidate in proposals]
            self._add(proposals, data)
            data = self._sample(data)
            height = data.log_likelihood(self.noise) - self._cost
            best, quiet = max(best, height), 0 if height > best + 4 else quiet + 1
            if quiet == _QUIET_ROUNDS:
                break

    @property
    def _cost(self) -> float:
        """Minus the log prior odds of the features in use."""
        return float(-self.chance @ self.space.log_odds(self.pool, self.chance))

    def _keep(self, most: int) -> None:
        merit = self.chance + (self.values != 0)
        most = max(most, 2 * int(np.count_nonzero(self.values)))
        kept = np.sort(np.argsort(-merit, kind="stable")[:most])
        kept = kept[merit[kept] > _NEGLIGIBLE]
        self.pool = [self.pool[j] for j in kept]
        self.chance, self.values = self.chance[kept], self.values[kept]

    def _some[T](self, items: Sequence[T], most: int) -> list[T]:
        return [items[j] for j in self.rng.permutation(len(items))[:most]]

    def _proposals(self, screen: Screen, data: Observations) -> list[Candidate]:
        used = [self.pool[j] for j in np.flatnonzero(self.values)]
        parents = self._some(parents_of(used), _PARENTS * 3 // 4)
        # Two covariates may matter together, and neither alone.
        parents += self._some(self.lines, _PARENTS - len(parents))
        response, weight = data.working()
        weight = weight / self.noise[data.arm % len(self.noise)] ** 2
        popularity = self.space.popularity(self.pool, self.chance)
        parents = list(dict.fromkeys([(), *parents]))
        found = screen.best(parents, response - data.mean, weight, popularity, _SCREENED)
        nearby = [other for candidate in used for other in self.space.neighbours(candidate)]
        return found + self._twins() + self._some(nearby, _NEIGHBOURS)

    def _twins(self) -> list[Candidate]:
        """The likely features in other arms. Where an arm has no data, they are the doubt."""
        likely = (self.pool[j] for j in np.flatnonzero(self.chance > 0.2))
        return [candidate._replace(arm=arm) for candidate in likely for arm in self.space.arms]

    def _add(self, proposals: list[Candidate], data: Observations) -> None:
        known = set(self.pool)
        new = [candidate for candidate in dict.fromkeys(proposals) if candidate not in known]
        features = Features.of([candidate.product for candidate in new], self.space.limits)
        rows = data.sample(2 * _FIRST_ROWS, generator(0))
        columns = features.columns(self.setting.inputs[:, rows.row])
        inside = columns != 0
        heights = np.sqrt(columns**2 @ rows.count / np.maximum(inside @ rows.count, 1))
        self.heights = {p: h for p, h in zip(features.products, heights) if h} | self.heights
        members = (rows.arm[:, None] == np.arange(self.arms)) * rows.count[:, None]
        support = inside.astype(np.float32) @ members.astype(np.float32)
        support = np.column_stack([support, support.sum(axis=1)])  # the last is EVERY_ARM's
        self.pool += [c for c, own in zip(new, support) if own[c.arm] >= _FEWEST_UNITS]
        added = 0, len(self.pool) - len(self.chance)
        self.chance, self.values = np.pad(self.chance, added), np.pad(self.values, added)

    def _sample(self, data: Observations) -> Observations:
        """A short chain, in which only the baseline's slopes are dense."""
        setting, lines = self.setting, len(self.lines)
        features, source, loadings = self._layout(self.lines)
        loadings = np.hstack([np.tile(self._slope_loadings(), (self.arms, 1)), loadings])
        columns = setting.fixed.beside(
            lambda rows: features.columns(setting.inputs[:, rows]),
            loaded(np.append(np.arange(lines), source), loadings, len(features)),
        )
        problem = Problem(
            *data.sums(columns, pooled=len(self.noise) == 1),
            setting.noise_priors,
            setting.known,
            np.array([0] * lines + [1 + (c.arm != EVERY_ARM) for c in self.pool]),
            self.space.log_odds(self.pool, self.chance),
            [setting.scale_prior] * 3,
        )
        chain = Chain(problem, self.noise, self.scales, self.values, self.rng)
        chain.advance(2, 1)
        draws = chain.advance(4, 4)[0]
        self.noise, self.scales, self.values = chain.noise, chain.scales, chain.sparse
        self.chance, self.latest = chain.chance, (columns, draws)
        return data.recentred(columns, draws)

    def _layout(self, dense: Sequence[Product]) -> tuple[Features, Array, Array]:
        """The columns, `dense` first; and the pool's places among them, and its loadings."""
        products = list(dense)
        places = {product: j for j, product in enumerate(products)}
        for candidate in self.pool:
            if places.setdefault(candidate.product, len(products)) == len(products):
                products.append(candidate.product)
        source = np.array([places[candidate.product] for candidate in self.pool], np.intp)
        arm = np.array([candidate.arm for candidate in self.pool])
        loadings = (arm == EVERY_ARM) | (arm == np.arange(self.arms)[:, None])
        heights = [self.heights[candidate.product] for candidate in self.pool]
        return Features.of(products, self.space.limits), source, loadings / heights

    def _slope_loadings(self) -> Array:
        """The covariates share their block's variance, and a propensity score has it all."""
        covariates = len(self.lines) - self.setting.favoured
        return np.where(np.arange(len(self.lines)) < covariates, covariates**-0.5, 1.0)

    def _random_products(self, in_effect: bool) -> list[Product]:
        """Features drawn from the prior. They stand for the countless that are too weak to find."""
        own = np.array([(c.arm != EVERY_ARM) == in_effect for c in self.pool])
        popularity = self.space.popularity(self.pool, self.chance * own)
        popularity[len(popularity) - self.setting.favoured :] += 2
        products = []
        for degree in 1 + np.arange(_RANDOM_FEATURES) % 2:
            inputs = self.rng.choice(len(popularity), degree, p=popularity / popularity.sum())
            pieces = [self.space.random_piece(int(i), self.rng) for i in inputs]
            products.append(Candidate.of(pieces, EVERY_ARM).product)
        return products

    def finish(self, data: Observations) -> Surface:
        self._keep(_FINAL)
        self._add(self._twins(), data)
        setting, lines = self.setting, np.arange(len(self.lines))
        random = [self._random_products(bool(role)) for role in range(1 + setting.crossed)]
        features, source, loadings = self._layout([*self.lines, *(p for r in random for p in r)])
        centre, variance = moments(features, setting.inputs, setting.count)

        dense = []  # for each block and pattern over the arms: its sources, loadings and blocks
        patterns = [np.ones(self.arms), *(departures(self.arms).T if setting.crossed else ())]
        for position, pattern in enumerate(patterns):
            role = min(position, 1)
            remainder = len(lines) + role * _RANDOM_FEATURES + np.arange(_RANDOM_FEATURES)
            equal = np.full(len(remainder), max(variance[remainder].sum(), 1.0) ** -0.5)
            sets = {_SLOPES: (lines, self._slope_loadings()), _REMAINDER: (remainder, equal)}
            for kind, (places, sizes) in sets.items():
                blocks = np.full(len(places), role * len(BLOCKS) + kind)
                dense.append((places, np.outer(pattern, sizes), blocks))
        roles = np.array([candidate.arm != EVERY_ARM for candidate in self.pool], np.intp)
        parts = zip(*dense, (source, loadings, roles * len(BLOCKS) + _FEATURES))
        source, loadings, block = (np.concatenate(part, axis=-1) for part in parts)
        log_odds = self.space.log_odds(self.pool, self.chance)
        return Surface(features, centre, source, loadings, block, log_odds, self.values)
