"""A normal approximation to a regression's posterior. It only chooses the coordinates for NUTS."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.optimize import minimize_scalar
from scipy.sparse.linalg import cg

from causalimpute import priors
from causalimpute.arrays import Array
from causalimpute.design.r_factors import r_factor
from causalimpute.exceptions import CausalImputeError
from causalimpute.families import NUMPY, Parameters
from causalimpute.inference.bounds import Bounded
from causalimpute.inference.probit import coefficient_spread
from causalimpute.inference.search import line_search
from causalimpute.inference.sites import RIDGE, Sites
from causalimpute.spec import Regression


class EffectColumn(NamedTuple):
    """One coefficient that varies by group."""

    sd: str  # the name of its SDs
    element: Array  # which of them each group has
    at: slice  # its place among all the effects


class Approximation:
    """Penalised Newton steps for coefficients and group effects, between updates of the rest."""

    def __init__(self, regression: Regression, start: Array | None = None) -> None:
        """`start` is a point, if not the middle of the default priors."""
        self.regression, self.cells = regression, regression.cells
        self.likelihood = regression.part.likelihood
        self.x = regression.matrix()
        self.z, self.columns = _group_matrix(regression)
        start = regression.default_point if start is None else start
        self.beta, self.effects = start[regression.places["beta"]], np.zeros(self.z.shape[1])
        self.scalars = {name: start[regression.places[name]] for name in regression.scalars}
        self.spreads = {name: np.ones(len(values)) for name, values in self.scalars.items()}
        self._sites = Sites(regression.coefficients)
        others = regression.coefficients.other_than_normal
        with np.errstate(all="ignore"):
            for _ in range(6 if self.scalars or others else 0):
                self._newton()
                self._update_scalars()
                self._sites.update(self.beta, self.root)
            self._newton()

    def predictor(self, beta: Array, effects: Array) -> Array:
        offset = self.cells.units.offset
        return self.x @ beta + self.z @ effects + (0.0 if offset is None else offset)

    def _parameters(self, eta: Array, arm: Array) -> Parameters:
        own = {name: self.scalars[name] for name in self.regression.family_parameters}
        return {"eta": eta} | {name: v[arm % len(v)] for name, v in own.items()}

    def _log_likelihood(self, eta: Array) -> float:
        cells, arms = self.cells, np.arange(len(self.regression.counts))
        kernel = self.likelihood.log_kernel(cells.y, self._parameters(eta, cells.arm), NUMPY)
        normaliser = self.likelihood.log_normaliser(self._parameters(eta, arms), NUMPY)
        return float(cells.weight @ kernel + np.sum(self.regression.counts * normaliser))

    @property
    def effect_sd(self) -> Array:
        parts = [self.scalars[column.sd][column.element] for column in self.columns]
        return np.concatenate([np.empty(0), *parts])

    def _newton(self) -> None:
        known, sd = self._sites.prior_rows(), self.effect_sd

        def heights(positions: Array) -> Array:
            beta, effects = np.split(positions[0], [len(self.beta)])
            penalty = np.sum((known @ np.append(beta, -1)) ** 2) + np.sum((effects / sd) ** 2)
            return np.array([self._log_likelihood(self.predictor(beta, effects)) - penalty / 2])

        for _ in range(60):
            eta = self.predictor(self.beta, self.effects)
            score, weight = self.likelihood.working(
                self.cells.y, self._parameters(eta, self.cells.arm)
            )
            weight = np.maximum(weight, 1e-200)
            rows = np.column_stack([self.x, score / weight + self.z @ self.effects])
            weight = weight * self.cells.weight
            self.information = self.z.power(2).T @ weight
            # Project out the group effects, which follow the coefficients linearly.
            follow = np.zeros((len(sd), rows.shape[1]))
            if len(sd):
                weighted = self.z.T @ sparse.diags_array(weight)
                precision = weighted @ self.z + sparse.diags_array(sd**-2)
                follow = _solve(precision.tocsr(), weighted @ rows)
                rows -= self.z @ follow
            prior = np.column_stack([known[:, :-1], known[:, -1] - known[:, :-1] @ self.beta])
            factor = r_factor(
                np.vstack([np.sqrt(weight)[:, None] * rows, follow / sd[:, None], prior])
            )
            self.root, self.follow = factor[:-1, :-1], -follow[:, :-1]
            step = solve_triangular(self.root, factor[:-1, -1])
            effect_step = follow[:, -1] + self.follow @ step - self.effects
            position = np.r_[self.beta, self.effects]
            before = heights(position[None])[0]
            position, after = line_search(heights, position, before, np.r_[step, effect_step], 0)
            self.beta, self.effects = np.split(position, [len(step)])
            if not after - before > 1e-4:
                return

    def _update_scalars(self) -> None:
        eta = self.predictor(self.beta, self.effects)
        for name in self.regression.family_parameters:
            for i in range(len(self.scalars[name])):
                self._maximise(name, i, lambda: self._log_likelihood(eta))
        for name, element, at in self.columns:
            for i in np.unique(element):
                self._update_sd(name, i, np.flatnonzero(element == i) + at.start)

    def _update_sd(self, name: str, i: int, members: Array) -> None:
        """Treat each effect's unshrunk estimate as normal about zero, with known noise."""
        members = members[self.information[members] > 0]
        noise = 1 / self.information[members]
        unshrunk = self.effects[members] * (1 + noise / self.scalars[name][i] ** 2)

        def marginal() -> float:
            variance = self.scalars[name][i] ** 2 + noise
            return -0.5 * float(np.sum(np.log(variance) + unshrunk**2 / variance))

        self._maximise(name, i, marginal)

    def _maximise(self, name: str, i: int, log_likelihood: Callable[[], float]) -> None:
        scalars, values = self.regression.scalars[name], self.scalars[name]
        bounded = Bounded(*scalars.bounds(i))

        def loss(x: float) -> float:
            values[i] = bounded.value(x)
            density = log_likelihood() + priors.log_density(scalars.priors[i], values[i])
            return float(np.nan_to_num(-density - bounded.log_slope(x), nan=1e100, posinf=1e100))

        inside = bounded.lower < values[i] < bounded.upper and not bounded.two_sided
        start = bounded.position(values[i]) if inside else 0.0
        span = (start - 12, start + 12)
        best = minimize_scalar(loss, bounds=span, method="bounded", options={"xatol": 1e-3}).x
        curvature = (loss(best + 0.05) + loss(best - 0.05) - 2 * loss(best)) / 0.05**2
        self.spreads[name][i] = max(curvature, 1.0) ** -0.5


def _solve(precision: sparse.csr_array, targets: Array) -> Array:
    """By conjugate gradients: the factor of crossed groupings would fill in, at cubic cost."""
    scale = sparse.diags_array(precision.diagonal() ** -0.5)
    balanced = scale @ precision @ scale
    solved = [cg(balanced, target, rtol=1e-10, maxiter=500)[0] for target in (scale @ targets).T]
    return scale @ np.column_stack(solved)


def _group_matrix(regression: Regression) -> tuple[sparse.csr_array, list[EffectColumn]]:
    """The design matrix of all the group effects, and how it is laid out."""
    rows = len(regression.cells.y)
    pieces, columns, start = [sparse.csr_array((rows, 0))], [], 0
    for term, codes in zip(regression.group_terms, regression.cells.units.groups):
        groups, covariance = len(term.grouping.levels), term.covariance
        for t, column in enumerate(regression.matrix(term.grouping).T):
            pieces.append(sparse.csr_array((column, (np.arange(rows), codes)), (rows, groups)))
            element = term.sd_row * covariance.columns + t
            columns.append(EffectColumn(covariance.sd, element, slice(start, start + groups)))
            start += groups
    return sparse.hstack(pieces, format="csr"), columns


def refuse_improper(regression: Regression) -> None:
    """Flat priors leave no posterior when some coefficient can grow without lowering the fit."""
    coefficients = regression.coefficients
    flat = [j for j, prior in enumerate(coefficients.priors) if not prior.proper]
    likelihood = regression.part.likelihood
    if not flat or likelihood.additive or not (likelihood.has_kernel or likelihood.ranks):
        return
    if likelihood.ranks is None:
        spread = solve_triangular(Approximation(regression).root, np.eye(len(coefficients.priors)))
    else:
        spread = coefficient_spread(regression, likelihood.ranks)
    if np.linalg.norm(coefficients.root[:, flat] @ spread[flat], 2) > 0.03 / RIDGE:
        raise CausalImputeError(
            "Flat priors give no posterior here: some arm or covariate predicts the outcome "
            "perfectly (separation). Use the default priors, or proper ones of your own."
        )
