"""Penalised multinomial logistic regression at its mode, for who is in an arm or is seen."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from causalimpute.arrays import Array, blocks
from causalimpute.parallel import map_threads

_VALUES_AT_ONCE = 2**19
_MOST_STEPS, _MOST_ROUNDS = 100, 20
_NEGLIGIBLE_DF = 0.02
# What a group of columns must earn beyond its own degrees of freedom. A single column then stays
# if it is 2.4 standard errors from zero.
_PENALTY_DF = 1.0

type Expansion = tuple[float, Array, Array]  # a log likelihood, its gradient and the information


def chances(log_odds: Array) -> Array:
    """Each class's probability, from the log odds (rows, classes - 1) against the first."""
    return np.exp(_log_chances(log_odds))


def _log_chances(log_odds: Array) -> Array:
    return special.log_softmax(np.vstack([np.zeros(len(log_odds)), log_odds.T]), axis=0).T


@dataclass(frozen=True)
class Logistic:
    """Coefficients are (columns, classes - 1), with independent normal priors of mean zero."""

    columns: Callable[[slice], Array]  # made a block of rows at a time, since they can be many
    label: Array
    weight: Array

    def mode(self, variance: Array, start: Array, tolerance: float = 1e-10) -> tuple[Array, Array]:
        return find_mode(self.expand, variance, start, tolerance)

    def expand(self, coefficients: Array) -> Expansion:
        """The classes' coefficients lie end to end."""
        width, others = coefficients.shape

        def work(rows: slice) -> Expansion:
            x, label, weight = self.columns(rows), self.label[rows], self.weight[rows]
            logs = _log_chances(x @ coefficients)
            chance = np.exp(logs[:, 1:])
            residual = (label[:, None] == np.arange(1, others + 1)) - chance
            information = np.empty((others, width, others, width))
            for k, j in zip(*np.triu_indices(others)):
                scaled = x * np.sqrt(weight * chance[:, k] * abs((k == j) - chance[:, j]))[:, None]
                information[k, :, j] = information[j, :, k] = scaled.T @ scaled * (-1) ** (k != j)
            value = float(weight @ logs[np.arange(len(label)), label])
            return value, ((residual.T * weight) @ x).ravel(), information

        pieces = blocks(len(self.label), max(_VALUES_AT_ONCE // width, 8 * width * others**2))
        value, gradient, information = add(map_threads(work, pieces, None))
        return value, gradient, information.reshape(width * others, -1)


def add(expansions: Iterable[Expansion]) -> Expansion:
    """That of all the rows, from those of blocks of them."""
    value, gradient, information = (np.sum(parts, 0) for parts in zip(*expansions))
    return float(value), gradient, information


def find_mode(
    expand: Callable[[Array], Expansion], variance: Array, start: Array, tolerance: float = 1e-10
) -> tuple[Array, Array]:
    """The coefficients by Newton's method, and their posterior variances."""
    precision = np.tile(1 / variance, start.shape[1])
    best, height, step = start, -np.inf, np.zeros(start.shape)
    for _ in range(_MOST_STEPS):
        trial = best + step
        value, gradient, information = expand(trial)
        value -= float(precision @ trial.ravel("F") ** 2) / 2
        if value < height:
            step = step / 2
            continue
        best, height = trial, value
        gradient -= precision * trial.ravel("F")
        covariance = linalg.pinvh(information + np.diag(precision), check_finite=False)
        direction = covariance @ gradient
        step = direction.reshape(start.shape, order="F")
        if direction @ gradient < tolerance:
            best = best + step
            break
    return best, np.diag(covariance).reshape(start.shape, order="F")


def select(
    x: Array, label: Array, weight: Array, variance: Array, group: Array
) -> tuple[Array, Array, Array]:
    """The columns worth keeping, their prior variances and their coefficients.

    Those of one `group` share a variance, which MacKay's update moves towards the greatest marginal
    likelihood. Group 0 keeps the variances given.
    """
    kept, coefficients = np.arange(len(group)), np.zeros((len(group), label.max()))
    for _ in range(_MOST_ROUNDS):
        regression = Logistic(x.__getitem__, label, weight)
        coefficients, posterior_variance = regression.mode(variance, coefficients, tolerance=1.0)
        learnt = 1 - posterior_variance / variance[:, None]
        effective_df = np.bincount(group, learnt.sum(axis=1))
        squares = np.bincount(group, np.sum(coefficients**2, axis=1))
        updated = np.where(group > 0, (squares / (effective_df + _PENALTY_DF))[group], variance)
        if np.allclose(updated, variance, rtol=0.05, atol=0):
            break
        live = (group == 0) | (effective_df[group] * updated / variance > _NEGLIGIBLE_DF)
        x, kept, group = x[:, live], kept[live], group[live]
        variance, coefficients = updated[live], coefficients[live]
    return kept, variance, coefficients
