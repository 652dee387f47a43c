"""A Gaussian regression with one coefficient that varies by group, which integrates out too.

A group's rows in one arm tell of its effect only through their mean. So the rows split into
deviations from those means, which reduce to a factor for each arm, and a few rows for each group.
Groups of one size reduce further, so the cost of a draw follows the number of different sizes.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from causalimpute.arrays import Array
from causalimpute.design.r_factors import members_of, r_factor
from causalimpute.inference.conditional import Scale, arm_scales, scales_log_density, solve_each
from causalimpute.spec import Regression


@dataclass(frozen=True)
class _Groups:
    count: Array  # (residual scales, groups): the sum of squares of the varying column
    means: Array  # (residual scales, groups, coefficients + 1): of the design and the outcome
    sd: Array  # which scale is the SD of each group's effect
    weight: Array  # how many groups each stands for

    def reduced(self) -> _Groups:
        """Fewer groups with the same marginal likelihood.

        Groups with the same counts and SD enter it through one quadratic form in their means, so
        the rows of those means' R factor can stand for them. All matched pairs are one such set.
        """
        alike = np.vstack([(self.count / self.count.max()).round(13), self.sd])
        kind = np.unique(alike, axis=1, return_inverse=True)[1].ravel()
        means, weight = self.means.copy(), self.weight.copy()
        for members in members_of(kind, int(kind.max()) + 1):
            present = np.flatnonzero(self.count[:, members[0]])
            if len(members) > (width := len(present) * means.shape[2]) > 0:
                rows = np.hstack(list(means[np.ix_(present, members)]))
                factor = r_factor(rows).reshape(width, len(present), -1)
                means[np.ix_(present, members[:width])] = factor.swapaxes(0, 1)
                weight[members] = np.where(np.arange(len(members)) < width, len(members) / width, 0)
        kept = weight > 0
        return _Groups(self.count[:, kept], means[:, kept], self.sd[kept], weight[kept])


class TwoLevel:
    """The last scales are the SDs of the group effects: one, or one for each arm."""

    def __init__(self, regression: Regression) -> None:
        (self._term,), (group,) = regression.group_terms, regression.cells.units.groups
        scales, owner, _ = arm_scales(regression)
        sd, groups = regression.scalars[self._term.covariance.sd], len(self._term.grouping.levels)
        self._residual, start = len(scales), 0.3 * sd.defaults[0].params["scale"]
        self.scales = scales + [
            Scale(int(count), sd.priors[i], sd.bounds(i), start)
            for i, count in enumerate(np.bincount(self._term.sd_row))
        ]
        self.size, self.dense = regression.maps.shape[2], True

        rows = np.column_stack([regression.matrix(), regression.cells.y])
        z, cell = regression.matrix(self._term.grouping)[:, 0], owner * groups + group
        shape = len(scales), groups
        summed = sparse.csr_array((z, (cell, np.arange(len(z)))), (len(scales) * groups, len(z)))
        count = summed @ z
        means = summed @ rows / np.where(count > 0, count, 1)[:, None]
        rows -= z[:, None] * means[cell]
        self._groups = _Groups(
            count.reshape(shape),
            means.reshape(*shape, -1),
            len(scales) + self._term.sd_row,
            np.ones(groups),
        )
        self._reduced = self._groups.reduced()
        self._within = np.stack([r_factor(rows[owner == i]) for i in range(len(scales))])
        self._known = regression.coefficients.normal_rows
        # Only a group with rows under several scales has means that differ from its own.
        present = self._reduced.count > 0
        self._split = np.nonzero(present & (present.sum(axis=0) > 1))
        self._left = [
            (np.linalg.lstsq(r[:, :-1], r[:, -1])[0], scale.count - np.count_nonzero(n))
            for r, scale, n in zip(self._within, scales, self._groups.count)
        ]

    @property
    def values_per_draw(self) -> int:
        return self._reduced.means.size

    def near(self, log_scales: Array) -> TwoLevel:
        return self

    def propose(self, log_scales: Array, noise: Array | None = None) -> tuple[Array, Array]:
        groups, log_volume = self._reduced, np.empty(len(log_scales))

        def rows_of(block: slice) -> Array:
            x = log_scales[block]
            precision = np.exp(-2 * x[:, : self._residual, None]) * groups.count
            total, prior = precision.sum(axis=1), np.exp(-2 * x)[:, groups.sd]
            share = precision / np.maximum(total[:, None], 1e-300)
            log_volume[block] = -0.5 * np.log(total + prior) @ groups.weight
            # Built transposed, since NumPy is slow along an axis as short as the coefficients'.
            means = np.moveaxis(groups.means, 2, 0)
            centre = np.einsum("dsg,csg->dcg", share, means)
            i, j = self._split
            within = np.exp(-x[:, : self._residual, None, None]) * self._within
            pieces = [
                within.reshape(len(x), -1, self.size + 1).swapaxes(1, 2),
                np.sqrt(precision[:, None, i, j]) * (means[:, i, j] - centre[:, :, j]),
                np.sqrt(total * prior / (total + prior))[:, None] * centre,
                np.broadcast_to(self._known.T, (len(x), *self._known.T.shape)),
            ]
            return np.concatenate(pieces, axis=2).swapaxes(1, 2)

        z = np.zeros((len(log_scales), self.size)) if noise is None else noise
        beta, integral = solve_each(rows_of, self.values_per_draw + self._within.size, z)
        return beta, integral + log_volume + scales_log_density(self.scales, log_scales)

    def in_conflict(self, log_scales: Array) -> bool:
        beta = self.propose(log_scales[None])[0][0]
        prior_misfit = np.sum((self._known @ np.append(beta, -1)) ** 2)
        if prior_misfit > 0.5 * min(scale.count for scale in self.scales[self._residual :]):
            return True
        return any(
            df < 20 or df * np.exp(2 * x) > 1.2 * np.sum((rows @ np.append(fit, -1)) ** 2)
            for rows, (fit, df), x in zip(self._within, self._left, log_scales)
        )

    def values(self, u: Array, log_scales: Array, rng: np.random.Generator) -> dict[str, Array]:
        groups, weight = self._groups, np.exp(-2 * log_scales)
        errors = np.column_stack([-u, np.ones(len(u))])
        # Each effect is normal with this precision, and with the mean `pull / precision`.
        prior = np.equal.outer(np.arange(self._residual, len(self.scales)), groups.sd)
        precision = weight @ np.vstack([groups.count, prior])
        weighted = np.hstack([errors * w[:, None] for w in weight.T[: self._residual]])
        pull = weighted @ np.hstack(list(groups.means * groups.count[..., None])).T
        effects = pull / precision + rng.standard_normal(precision.shape) / np.sqrt(precision)
        sd = np.exp(log_scales)
        return {
            "beta": u,
            "sigma": sd[:, : self._residual],
            self._term.covariance.sd: sd[:, self._residual :],
            self._term.effect: effects[..., None],
        }
