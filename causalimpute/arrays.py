"""Array helpers that belong to no one feature: seeds, streams, blocks and quantiles."""

import enum
import math
import secrets
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from causalimpute.exceptions import check_count

type Array = NDArray[Any]
type Seed = int | np.integer | np.random.Generator | None


class Stream(enum.IntEnum):
    """The independent uses of one seed. Saved results rely on these numbers."""

    SAMPLER = 0
    BOOTSTRAP = 1
    RHO = 2
    TOTALS = 3
    SHARES = 4
    TILES = 5
    CHECKS = 6


def as_seed(random_seed: Seed) -> int:
    """One integer from which every stream of a result derives."""
    if random_seed is None:
        return secrets.randbits(63)
    if isinstance(random_seed, np.random.Generator):
        return int(random_seed.integers(2**63))
    return check_count("random_seed", random_seed, least=0)


def generator(seed: int, *key: int) -> np.random.Generator:
    """The stream named by `key`: the same whatever else was drawn, on whichever thread."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))


def quick_normals(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Standard normals by Box-Muller in single precision, which NumPy vectorises.

    They take half the time of the generator's own, and have seven digits and reach 6.7 SDs.
    """
    size = math.prod(shape)
    bits = rng.bit_generator.random_raw((size + 1) // 2).view(np.uint32)
    radius, angle = bits.astype(np.float32).reshape(2, -1)
    radius += 0.5
    radius *= 2.0**-32
    np.log(radius, out=radius)
    radius *= -2
    np.sqrt(radius, out=radius)
    angle *= 2 * math.pi * 2.0**-32
    normals = np.empty((2, len(angle)))
    np.multiply(radius, np.cos(angle), out=normals[0])
    np.multiply(radius, np.sin(angle, out=angle), out=normals[1])
    return normals.ravel()[:size].reshape(shape)


def blocks(total: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, total)) for start in range(0, total, size)]


def sorted_quantiles(ordered: Array, q: ArrayLike) -> Array:
    """Linearly interpolated quantiles of values already sorted along the last axis."""
    position = np.asarray(q, float) * (ordered.shape[-1] - 1)
    low, high = np.floor(position).astype(int), np.ceil(position).astype(int)
    return ordered[..., low] + (position - low) * (ordered[..., high] - ordered[..., low])


def mean_and_interval(draws: Array, prob: float) -> Array:
    """Mean, lower and upper end for each column of (draws, columns), as (columns, 3)."""
    rows, size = np.array(draws.T, order="C"), len(draws)
    tail = int((1 - prob) / 2 * (size - 1)) + 3  # the draws that an end can depend on, and a spare
    if 8 * tail > size:
        rows.sort()
    else:  # only the tails need be in order, which takes half the time
        rows.partition(tail - 1)
        rows[:, tail:].partition(size - 2 * tail)
        rows[:, :tail].sort()
        rows[:, -tail:].sort()
    ends = sorted_quantiles(rows, [(1 - prob) / 2, (1 + prob) / 2])
    return np.column_stack([rows.mean(axis=1), ends])


def psd_root(matrices: Array) -> Array:
    """Symmetric square roots. Unlike Cholesky's, they exist and are smooth at singular matrices."""
    if matrices.shape[-1] == 1:
        return np.sqrt(np.maximum(matrices, 0))
    values, vectors = np.linalg.eigh(matrices)
    values[values < 1e-14 * np.abs(matrices).max(axis=(-1, -2))[..., None]] = 0
    return (vectors * np.sqrt(values)[..., None, :]) @ vectors.swapaxes(-1, -2)


def ranks(draws: Array) -> Array:
    """Each draw's place from the least, along the first axis. Ties keep their order."""
    return np.argsort(np.argsort(draws, axis=0, kind="stable"), axis=0)
