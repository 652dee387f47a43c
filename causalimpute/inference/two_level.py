"""A Gaussian regression with one coefficient that varies by group, which integrates out too.

A group's rows in one arm tell of its effect only through their mean. So the rows split into
deviations from those means, which reduce to a factor for each arm, and a few rows for each group.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from causalimpute.arrays import Array
from causalimpute.design.triangle import triangle
from causalimpute.inference.conditional import Scale, arm_scales, scales_log_density, solve_each
from causalimpute.spec import Regression


class TwoLevel:
    """The last scale is the SD of the group effects."""

    def __init__(self, regression: Regression) -> None:
        (grouping,), (group,) = regression.groupings, regression.cells.units.groups
        scales, owner, _ = arm_scales(regression)
        sd, groups = regression.scalars["group1_sd"], len(grouping.levels)
        start = 0.3 * sd.defaults[0].params["scale"]
        self.scales = [*scales, Scale(groups, sd.priors[0], sd.bounds(0), start)]
        self.size, self.dense = regression.maps.shape[2], True

        rows = np.column_stack([regression.matrix(), regression.cells.y])
        z, cell = regression.matrix(grouping)[:, 0], owner * groups + group
        shape = len(scales), groups
        summed = sparse.csr_array((z, (cell, np.arange(len(z)))), (len(scales) * groups, len(z)))
        count = summed @ z
        means = summed @ rows / np.where(count > 0, count, 1)[:, None]
        rows -= z[:, None] * means[cell]
        self._count, self._means = count.reshape(shape), means.reshape(*shape, -1)
        self._within = np.stack([triangle(rows[owner == i]) for i in range(len(scales))])
        self._known = regression.coefficients.normal_rows
        # Only a group with rows under several scales has means that differ from its own.
        self._split = np.nonzero((self._count > 0) & (np.count_nonzero(self._count, axis=0) > 1))
        self._left = [
            (np.linalg.lstsq(r[:, :-1], r[:, -1])[0], scale.count - np.count_nonzero(n))
            for r, scale, n in zip(self._within, scales, self._count)
        ]

    def near(self, log_scales: Array) -> TwoLevel:
        return self

    def _pooled(self, log_scales: Array) -> tuple[Array, Array]:
        """Each cell's precision (draws, scales, groups), and its share of its group's."""
        precision = np.exp(-2 * log_scales[:, :-1, None]) * self._count
        return precision, precision / np.maximum(precision.sum(axis=1, keepdims=True), 1e-300)

    def propose(self, log_scales: Array, noise: Array | None = None) -> tuple[Array, Array]:
        log_volume = np.empty(len(log_scales))

        def rows_of(block: slice) -> Array:
            x = log_scales[block]
            precision, share = self._pooled(x)
            total, prior = precision.sum(axis=1), np.exp(-2 * x[:, -1:])
            log_volume[block] = -0.5 * np.log(total + prior).sum(axis=1)
            # Built transposed, since NumPy is slow along an axis as short as the coefficients'.
            means = np.moveaxis(self._means, 2, 0)
            centre = np.einsum("dsg,csg->dcg", share, means)
            i, j = self._split
            within = np.exp(-x[:, :-1, None, None]) * self._within
            pieces = [
                within.reshape(len(x), -1, self.size + 1).swapaxes(1, 2),
                np.sqrt(precision[:, None, i, j]) * (means[:, i, j] - centre[:, :, j]),
                np.sqrt(total * prior / (total + prior))[:, None] * centre,
                np.broadcast_to(self._known.T, (len(x), *self._known.T.shape)),
            ]
            return np.concatenate(pieces, axis=2).swapaxes(1, 2)

        z = np.zeros((len(log_scales), self.size)) if noise is None else noise
        beta, integral = solve_each(rows_of, self._means.size + self._within.size, z)
        return beta, integral + log_volume + scales_log_density(self.scales, log_scales)

    def in_conflict(self, log_scales: Array) -> bool:
        beta = self.propose(log_scales[None])[0][0]
        if np.sum((self._known @ np.append(beta, -1)) ** 2) > 0.5 * self.scales[-1].count:
            return True
        return any(
            df < 20 or df * np.exp(2 * x) > 1.2 * np.sum((rows @ np.append(fit, -1)) ** 2)
            for rows, (fit, df), x in zip(self._within, self._left, log_scales)
        )

    def values(self, u: Array, log_scales: Array, rng: np.random.Generator) -> dict[str, Array]:
        weight, errors = np.exp(-2 * log_scales), np.column_stack([-u, np.ones(len(u))])
        precision = weight[:, :-1] @ self._count + weight[:, -1:]
        pull = sum(
            (errors * w[:, None]) @ (means * count[:, None]).T
            for w, means, count in zip(weight.T, self._means, self._count)
        )
        effects = pull / precision + rng.standard_normal(precision.shape) / np.sqrt(precision)
        sd = np.exp(log_scales)
        return {
            "beta": u,
            "sigma": sd[:, :-1],
            "group1_sd": sd[:, -1:],
            "group1_effect": effects[..., None],
        }
