"""The special functions of imputation, several times as quick as SciPy's and right to ten digits.

Each is a table of short polynomials, with SciPy's own function beyond the table's ends.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from causalimpute.arrays import Array

_LEAST_UNITS = 500  # a smaller experiment would lose more by importing numba than it gained
_NODES = (1 + np.polynomial.chebyshev.chebpts1(6)) / 2


def _coefficients(exact: Callable[[Array], Array], edges: Array) -> Array:
    """For each cell, a quintic in the position within it: (cells, 6)."""
    values = exact(edges[:-1] + np.diff(edges) * _NODES[:, None])
    return np.ascontiguousarray(np.linalg.solve(np.vander(_NODES, increasing=True), values).T)


def _evaluate(exact: Callable[[Array], Array], loop: Callable[[Array], Array], x: Array) -> Array:
    if x.ndim == 0 or x.shape[-1] < _LEAST_UNITS:
        return exact(x)
    values = loop(np.ravel(x).astype(float, copy=False)).reshape(x.shape)
    if (outside := np.isnan(values)).any():
        values[outside] = exact(x[outside])
    return values


@dataclass(frozen=True)
class Tabulated:
    """A smooth function, in 1,024 equal cells between `-reach` and `reach`."""

    exact: Callable[[Array], Array]
    reach: float

    @cached_property
    def _table(self) -> Array:
        return _coefficients(self.exact, np.linspace(-self.reach, self.reach, 1025))

    def _loop(self, x: Array) -> Array:
        from causalimpute.families.kernels import in_equal_cells

        return in_equal_cells(self._table, self.reach, x)

    def __call__(self, x: Array) -> Array:
        return _evaluate(self.exact, self._loop, np.asarray(x))


class _NormalQuantile:
    """Its cells are the floats' own, 32 to each power of two, so they narrow towards 0 and 1."""

    @cached_property
    def _table(self) -> Array:
        edges = (2.0 ** np.arange(-40, 0)[:, None] * (1 + np.arange(32) / 32)).ravel()
        return _coefficients(special.ndtri, edges[edges <= 0.52])  # the last cell holds one half

    def _loop(self, p: Array) -> Array:
        from causalimpute.families.kernels import in_binary_cells

        return in_binary_cells(self._table, p)

    def __call__(self, p: Array) -> Array:
        return _evaluate(special.ndtri, self._loop, np.asarray(p))


def _logit_to_probit(eta: Array) -> Array:
    return -np.sign(eta) * special.ndtri_exp(special.log_expit(-np.abs(eta)))


ndtr = Tabulated(special.ndtr, 8.0)
ndtri = _NormalQuantile()
expit = Tabulated(special.expit, 30.0)
logit_to_probit = Tabulated(_logit_to_probit, 30.0)
