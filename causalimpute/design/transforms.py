"""The functions that a formula may call, and their memory of the fitted data."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform

from causalimpute.arrays import Array
from causalimpute.design.censoring import Surv
from causalimpute.exceptions import listing

type State = dict[int, dict[str, Any]]  # what each call within a factor has learnt, in their order


@dataclass(frozen=True)
class Moments:
    """Of the finite values in each column. Those of disjoint rows merge exactly."""

    size: Array
    mean: Array
    squares: Array  # summed, about the mean

    @staticmethod
    def of(values: Array) -> Moments:
        finite = np.isfinite(values)
        size = finite.sum(axis=0)
        mean = np.where(finite, values, 0).sum(axis=0) / np.maximum(size, 1)
        return Moments(size, mean, np.sum(np.where(finite, values - mean, 0) ** 2, axis=0))

    @staticmethod
    def merge(parts: Sequence[Moments]) -> Moments:
        size = np.sum([part.size for part in parts], axis=0)
        shifts = sum(part.size * (part.mean - parts[0].mean) for part in parts)
        mean = parts[0].mean + shifts / np.maximum(size, 1)
        return Moments(size, mean, np.sum([part.squares_about(mean) for part in parts], axis=0))

    def squares_about(self, centre: Array | float) -> Array:
        return self.squares + self.size * (self.mean - centre) ** 2


# Formulaic's three scalings, but learnt from moments, which a Dask frame's partitions can supply.
@stateful_transform
def scale(
    data: Any, center: Any = True, scale: Any = True, ddof: float = 1, _state: Any = None
) -> Array:
    values = (np.asarray(data) * 1.0).astype(float, copy=False)  # text is an error
    if "moments" not in _state:
        _state["moments"] = Moments.of(values)
    moments = _state["moments"]
    shift = _state.setdefault("shift", moments.mean if center is True else np.asarray(center))
    if scale is True:
        scale = np.sqrt(moments.squares_about(shift) / np.maximum(moments.size - ddof, 1))
    return (values - shift) / _state.setdefault("divisor", np.where(scale, scale, 1))


@stateful_transform
def center(data: Any, _state: Any = None) -> Array:
    return scale(data, scale=False, _state=_state)


@stateful_transform
def standardize(
    data: Any, center: Any = True, rescale: Any = True, ddof: float = 0, _state: Any = None
) -> Array:
    return scale(data, center, rescale, ddof, _state=_state)


def categorical(data: Any, *contrasts: Any, levels: Any = None, **options: Any) -> Any:
    """Formulaic's C, which would code a level that `levels` omits as the reference."""
    if levels is not None and (omitted := set(pd.Series(data).dropna()) - set(levels)):
        raise ValueError(f"levels= omits {listing(sorted(omitted, key=str))}")
    return TRANSFORMS["C"](data, *contrasts, levels=levels, **options)


_OURS: dict[str, Callable[..., Any]] = {
    "scale": scale,
    "center": center,
    "standardize": standardize,
    "C": categorical,
    "exp10": lambda x: np.power(10.0, x),  # formulaic's is x**10
}
BUILT_IN = {**TRANSFORMS, **_OURS, "pd": pd, "Surv": Surv}


def is_stateful(function: Any) -> bool:
    return getattr(function, "__is_stateful_transform__", False) is True


def namespace(context: Mapping[str, Any], state: State) -> dict[str, Any]:
    """The names for one evaluation, in which each call of a transform has its own state."""
    names, calls = dict(BUILT_IN), itertools.count()
    ours = {id(TRANSFORMS[name]): function for name, function in _OURS.items()}
    names.update({name: ours.get(id(value), value) for name, value in context.items()})

    def remembering(transform: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments, **options: transform(
            *arguments, **options, _state=state.setdefault(next(calls), {}), _context=names
        )

    names.update({name: remembering(f) for name, f in names.items() if is_stateful(f)})
    return names
