"""The posterior of any weighted average of held-out effects, with weights from the predictions."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from causalimpute.arrays import Array, Stream, generator
from causalimpute.effects.design_based.assignment import Assignment
from causalimpute.outcome_model import OutcomeModel
from causalimpute.sensitivity.cross_fitting import Fold

_BUCKETS = 300


@dataclass(frozen=True)
class Ranking:
    """Units' predicted effects, and where each stands among the units of its own fold."""

    predicted: Array
    above: Array  # the share of the units with a higher prediction
    tied: Array  # the share with the same one

    @classmethod
    def of(cls, predictions: list[Array], masses: list[Array]) -> Ranking:
        """Folds are ranked apart, as one whose outcomes are high has low predictions."""
        above, tied = [], []
        for predicted, mass in zip(predictions, masses):
            level = np.unique(predicted, return_inverse=True)[1]
            shares = np.bincount(level, mass) / mass.sum()
            above.append((1 - np.cumsum(shares))[level])
            tied.append(shares[level])
        return cls(*map(np.concatenate, (predictions, above, tied)))

    def top(self, share: float) -> Array:
        """How far each unit is among the highest `share`. Those at the edge are in part."""
        return (
            np.clip((share - self.above) / self.tied, 0, 1)
            if 0 < share < 1
            else 0 * self.tied + share
        )


type Rule = Callable[[Ranking], Array]  # each unit's weight


class RuleEvaluator:
    """Draws of the population's mean of weight times effect, for any rule that gives the weights.

    All rules share their random numbers, so that their estimates can be combined.
    """

    def __init__(self, model: OutcomeModel, folds: list[Fold], sign: int) -> None:
        """`sign` is -1 if units are to be ranked from the lowest effect."""
        rows, row = model.design.rows, np.concatenate([fold.row for fold in folds])
        survey = rows.survey_weights
        masses = [fold.count * survey[fold.row] for fold in folds]
        self.ranking = Ranking.of([sign * fold.predicted for fold in folds], masses)
        self.mass = np.concatenate(masses) / model.design.size
        self._score = sign * np.concatenate([fold.score for fold in folds])
        self._fold = np.repeat(np.arange(len(folds)), [len(fold.row) for fold in folds])
        rivals = [sign * draw for fold in folds for draw in fold.rivals]
        self._rivals = Ranking.of(rivals, [np.ones(len(draw)) for draw in rivals])
        self._rival_shape = len(folds), *folds[0].rivals.shape

        sampled = Assignment.of(model.design).sampled
        self._sampled = sampled[0].codes[row] if sampled else np.arange(len(row))
        # The errors of identical units that were sampled one by one add as a root.
        count = 1 if sampled else np.concatenate([fold.count for fold in folds])
        self._reach = self.mass / np.sqrt(count)
        self._repeats = count
        rng = generator(model.seed, Stream.CHECKS, 0, 0, 2)
        self._bucket = rng.permutation(self._sampled.max() + 1) % _BUCKETS
        self._sign = rng.choice([-1.0, 1.0], len(self._bucket))
        self._normals = rng.standard_normal((model.size, _BUCKETS))
        self._normals -= self._normals.mean(axis=0)
        self._uniform = rng.random(model.size)

    def by_rank(self, rule: Rule) -> Array:
        """For a rule that reads ranks alone, whose cuts move with the sample (an L-statistic)."""
        weight, spread = rule(self.ranking), self._centred(self.ranking.predicted)
        slope = (self.mass * spread) @ self._score / max(self.mass @ spread**2, 1e-300)
        trend = np.clip(slope, 0, 2) * spread
        residual = self._score - self.mass @ self._score - trend
        steps = (weight[1:] + weight[:-1]) / 2 * np.diff(trend)
        influence = weight * residual + np.r_[0, np.cumsum(steps)]
        return self._draws(rule, (self.mass * weight) @ self._score, self._centred(influence))

    def by_threshold(self, rule: Rule, cost: float) -> Array:
        """For a rule that reads each unit's own prediction, and of the effect less `cost`."""
        values = rule(self.ranking) * (self._score - cost)
        return self._draws(rule, self.mass @ values, values - self.mass @ values)

    def _centred(self, values: Array) -> Array:
        means = np.bincount(self._fold, self.mass * values) / np.bincount(self._fold, self.mass)
        return values - means[self._fold]

    def _draws(self, rule: Rule, estimate: float, influence: Array) -> Array:
        parts = np.bincount(self._sampled, self._reach * influence)
        if not (size := np.linalg.norm(parts)):
            return np.full(len(self._normals), estimate)
        # Satterthwaite's degrees of freedom, from the kurtosis of what was sampled.
        dof = 3 / np.sum((parts / size) ** 4 / self._repeats) - 2
        dof = max(min(dof, np.sum(np.broadcast_to(self._repeats, parts.shape)) - 1), 3)
        # Few independent normals serve any number of units, once those are added up at random.
        buckets = np.bincount(self._bucket, self._sign * parts / size, _BUCKETS)
        errors = self._normals @ buckets / np.linalg.norm(buckets)
        errors *= np.sqrt(self._inflation(rule) * dof / special.chdtri(dof, self._uniform))
        return estimate + size * errors

    def _inflation(self, rule: Rule) -> float:
        """The factor on the variance, from 1 to 2, for the dependence between the folds.

        Each fold's outcomes train the rule that judges the others', so as far as the rule is noise,
        the same luck is counted twice. The posterior shows how far that is.
        """
        weights = rule(self._rivals).reshape(self._rival_shape)
        return 1 + weights.var(axis=1).mean() / max(np.mean(weights**2), 1e-300)
