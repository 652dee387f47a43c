"""Design-based estimates of the arms' means, and the distribution of their errors."""

from dataclasses import dataclass

import numpy as np

from causalimpute.arrays import Array, psd_root

_LEAST_DOF = 2.0
_MOST_SKEW = 0.27


@dataclass(frozen=True)
class MeanEstimates:
    """For each subgroup and arm. An arm's error has a part of its own and one shared by all arms.

    The first comes from the residuals of units or clusters in that arm. The second comes from the
    covariates' distribution, the slopes, and sites that hold several arms.
    """

    mean: Array  # (subgroups, arms)
    variance: Array  # of the own part
    dof: Array
    skewness: Array
    shared: Array  # (subgroups, arms, arms)
    shared_dof: Array  # (subgroups,)
    information: Array  # (subgroups, arms): degrees of freedom; few if events or clusters are few
    sampled: Array  # (subgroups, arms): the units or groups that show an outcome
    lin: bool  # whether every slope is an arm's own
    imbalance: float  # the p-value of the differences between the arms' observed covariates
    # Where subgroups share clusters or sites, the roots of the correlations between them of the
    # own and the shared part's standardized errors: (2, subgroups * arms, subgroups * arms).
    dependence: Array | None = None

    @property
    def effect(self) -> Array:
        """Each arm against control: (subgroups, arms - 1)."""
        return self.mean[:, 1:] - self.mean[:, :1]

    @property
    def _effect_parts(self) -> Array:
        shared = np.diagonal(self.shared, axis1=1, axis2=2)
        shared = np.maximum(shared[:, 1:] + shared[:, :1] - 2 * self.shared[:, 0, 1:], 0)
        return np.stack(np.broadcast_arrays(self.variance[:, 1:], self.variance[:, :1], shared))

    @property
    def effect_variance(self) -> Array:
        return self._effect_parts.sum(axis=0)

    @property
    def effect_dof(self) -> Array:
        """Welch and Satterthwaite's."""
        dof = np.broadcast_arrays(self.dof[:, 1:], self.dof[:, :1], self.shared_dof[:, None])
        shares = self._effect_parts / np.maximum(self.effect_variance, 1e-300)
        return 1 / np.maximum(np.sum(shares**2 / np.maximum(dof, 1), axis=0), 1e-12)

    @property
    def effect_information(self) -> Array:
        return np.minimum(self.information[:, 1:], self.information[:, :1])

    def errors(self, normals: Array, rng: np.random.Generator) -> Array:
        """Draws of truth less estimate, from standard normals (2, draws, subgroups, arms)."""
        if self.dependence is not None:
            normals = (normals.reshape(2, normals.shape[1], -1) @ self.dependence).reshape(
                normals.shape
            )
        # The truth has twice the skewness of its estimate (Hall 1992): a Cornish-Fisher bend.
        bend = np.clip(self.skewness, -_MOST_SKEW, _MOST_SKEW) / 3
        own = (normals[0] + bend * (normals[0] ** 2 - 1)) * np.sqrt(self.variance)
        shared = np.einsum("gkl,dgl->dgk", psd_root(self.shared), normals[1])

        third = self.skewness * self.variance**1.5
        skewness = (third[:, 1:] - third[:, :1]) / np.maximum(self.effect_variance, 1e-200) ** 1.5
        welch = _with_skew(self.effect_dof, skewness)
        welch = np.column_stack([welch.min(axis=1), welch])
        dof = np.maximum(_with_skew(self.dof, self.skewness), welch)
        # All parts share one draw of their scale, so that an effect's error is Welch's t.
        scale = rng.standard_normal((len(own), own.shape[1] if self.dependence is None else 1, 1))
        return own * _t_scale(dof, scale) + shared * _t_scale(self.shared_dof[:, None], scale)


def _with_skew(dof: Array, skewness: Array) -> Array:
    """Fewer degrees of freedom for a skewed mean, which errs just when its variance looks small.

    By the Edgeworth expansion of Student's ratio, skewness acts like a further `0.9 * skewness**2`
    in `1 / dof`. Samples that miss the tail show too little of it, so that is doubled. Those with
    an outlier show much, and already have a wide interval, so it is capped.
    """
    return 1 / (1 / np.maximum(dof, 1) + 2 * np.minimum(skewness**2, _MOST_SKEW**2))


def _t_scale(dof: Array, normal: Array) -> Array:
    """What turns a normal into a t, by Wilson and Hilferty's cube of another normal."""
    spread = 2 / (9 * np.maximum(dof, _LEAST_DOF))
    return np.maximum(1 - spread + np.sqrt(spread) * normal, 0.15) ** -1.5
