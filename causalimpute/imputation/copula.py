"""The user's rho, as the normal distribution of a unit's missing scores given its observed one."""

import numbers
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalimpute import priors
from causalimpute.arrays import Array, Stream, generator, psd_root
from causalimpute.exceptions import CausalImputeError, listing
from causalimpute.priors import Prior


@dataclass(frozen=True)
class ConditionalNormal:
    """The scores of `arms` are `slope * observed score + root @ noise`, in each draw."""

    arms: list[int]
    slope: Array  # (draws or 1, missing arms)
    root: Array  # (draws or 1, missing arms, missing arms)

    def at(self, draws: slice) -> ConditionalNormal:
        if len(self.slope) == 1:
            return self
        return ConditionalNormal(self.arms, self.slope[draws], self.root[draws])


@dataclass(frozen=True)
class Copula:
    matrices: Array  # (draws or 1, arms, arms)
    label: str

    @cached_property
    def _conditionals(self) -> dict[int, ConditionalNormal]:
        return {}

    def given(self, stratum: int) -> ConditionalNormal:
        """For the units of one stratum: those past the number of arms have no observed score."""
        if stratum not in self._conditionals:
            count = self.matrices.shape[1]
            arms = [k for k in range(count) if k != stratum]
            rows = self.matrices.take(arms, axis=1)
            slope = rows[:, :, stratum % count] * (stratum < count)
            left = rows.take(arms, axis=2) - slope[:, :, None] * slope[:, None, :]
            self._conditionals[stratum] = ConditionalNormal(arms, slope, psd_root(left))
        return self._conditionals[stratum]


def build_copula(rho: Any, arms: tuple[Any, ...], draws: int, seed: int) -> Copula:
    least = -1 / (len(arms) - 1)
    valid = f"[{least:.3g}, 1]" + (f" with {len(arms)} arms" if len(arms) > 2 else "")
    if isinstance(rho, Prior):
        prior = priors.checked(rho, "rho")
        lower, upper = priors.support(prior)
        if lower < least or upper > 1:
            raise CausalImputeError(
                f"The prior {prior} has mass outside {valid}, where rho lies. Use one such as "
                'ci.Prior("Beta", alpha=4, beta=2) or ci.Prior("Uniform", lower=0, upper=1).'
            )
        common, label = priors.draw(prior, draws, generator(seed, Stream.RHO)), f"rho ~ {prior}"
    elif (
        isinstance(rho, np.ndarray | pd.DataFrame | list | tuple)
        and np.size(np.array(rho, object)) > 1
    ):
        return Copula(_checked_matrix(rho, arms)[None], "rho = matrix")
    else:
        rho = rho.item() if isinstance(rho, np.ndarray) and rho.size else rho
        if (
            isinstance(rho, bool)
            or not isinstance(rho, numbers.Real)
            or not least <= float(rho) <= 1
        ):
            raise CausalImputeError(
                f"rho is a correlation: a number in {valid}, a Prior or a matrix; got {rho!r}."
            )
        common, label = np.array([float(rho)]), f"rho = {float(rho):.3g}"
    return Copula(np.where(np.eye(len(arms), dtype=bool), 1.0, common[:, None, None]), label)


def _checked_matrix(rho: Any, arms: tuple[Any, ...]) -> Array:
    wanted = f"a {len(arms)} x {len(arms)} correlation matrix, for the arms {listing(arms, 30)}"
    try:
        labelled = isinstance(rho, pd.DataFrame)
        matrix = np.array(
            rho.reindex(index=list(arms), columns=list(arms)) if labelled else rho, float
        )
    except TypeError, ValueError:
        matrix = np.empty(0)
    if matrix.shape != (len(arms), len(arms)) or not np.isfinite(matrix).all():
        raise CausalImputeError(
            f"rho must be one number or {wanted}. For several values, use rho_sensitivity()."
        )
    symmetric = np.allclose(matrix, matrix.T) and np.allclose(np.diag(matrix), 1)
    if not symmetric or np.linalg.eigvalsh(matrix)[0] < -1e-9:
        raise CausalImputeError(
            f"rho must be {wanted}: symmetric, with a unit diagonal and no negative eigenvalue."
        )
    return matrix
