"""The assignments that an experiment could have made: all of them, or a random sample."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from causalimpute.arrays import Array, Stream, blocks, generator
from causalimpute.design import Design, Rows
from causalimpute.effects.design_based.assignment import is_constant_within
from causalimpute.exceptions import CausalImputeError, listing
from causalimpute.model_free.covariates import find_factors
from causalimpute.model_free.experiment import label_codes
from causalimpute.parallel import map_threads, progress

_VALUES_PER_TASK = 2**20


@dataclass(frozen=True)
class Scheme:
    """Whole clusters are assigned, and each block keeps its number of treated clusters.

    Without clusters each unit is one, and without blocks all are in one. Clusters are numbered
    block by block, and blocks of the same shape are adjacent, so that they are drawn together.
    """

    cluster: Array  # (units,)
    block: Array  # (clusters,)
    treated: Array  # (clusters,): the assignment that was made
    draws: int
    seed: int

    @cached_property
    def shapes(self) -> Array:
        """Each block's number of clusters, and of treated ones."""
        return _shapes(self.block, self.treated)

    @cached_property
    def chance(self) -> Array:
        """Each cluster's probability of treatment."""
        return (self.shapes[:, 1] / self.shapes[:, 0])[self.block]

    @cached_property
    def possible(self) -> int | None:
        """The number of assignments if there are no more than `draws`, else None."""
        total = 1
        for size, treated in self.shapes.tolist():
            # Past 40 the count is beyond any limit already, and would be slow to write out.
            total *= math.comb(size, min(treated, size - treated, 40))
            if total > self.draws:
                return None
        return total

    def evaluate(self, work: Callable[[Array], Array], label: str | None, threads: bool) -> Array:
        """`work` on rows of assignments: the one made, then every one compared with it."""
        make = self._sample if self.possible is None else self._enumerate
        # Each shape of block has a cost in every task, so many shapes call for larger tasks.
        values = _VALUES_PER_TASK * min(1 + len(self._runs) // 50, 4)
        tasks = blocks(self.possible or self.draws, values // len(self.treated))
        done = [work(self.treated[None])]
        if threads:
            return np.concatenate(done + map_threads(lambda t: work(make(t)), tasks, label))
        with progress(self.possible or self.draws, label) as bar:
            for task in tasks:
                for piece in np.array_split(made := make(task), 1 + len(made) // 100):
                    done.append(work(piece))
                    bar.update(len(piece))
        return np.concatenate(done)

    @cached_property
    def _runs(self) -> list[tuple[int, int, int]]:
        """Size, number treated, and how many blocks in a row have that shape."""
        shapes, counts = np.unique(self.shapes, axis=0, return_counts=True)
        return [(size, k, count) for (size, k), count in zip(shapes.tolist(), counts.tolist())]

    def _sample(self, task: slice) -> Array:
        rng, rows = generator(self.seed, Stream.SAMPLER, task.start), task.stop - task.start
        parts = [_subsets(rng, rows * n, size, k).reshape(rows, -1) for size, k, n in self._runs]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    @cached_property
    def _choices(self) -> list[tuple[slice, bool, Array]]:
        """For each block with both arms: its clusters, its smaller arm, and who could be in it."""
        choices = []
        for (size, treated), end in zip(self.shapes.tolist(), np.cumsum(self.shapes[:, 0])):
            if few := min(treated, size - treated):
                members = np.fromiter(itertools.combinations(range(size), few), (np.int32, (few,)))
                choices.append((slice(end - size, end), few == treated, members))
        return choices

    def _enumerate(self, task: slice) -> Array:
        number = np.arange(task.start, task.stop)
        assigned = np.tile(self.treated, (len(number), 1))
        for clusters, smaller_arm, members in self._choices:
            number, choice = np.divmod(number, len(members))
            assigned[:, clusters] = not smaller_arm
            np.put_along_axis(assigned[:, clusters], members[choice], smaller_arm, axis=1)
        return assigned


def _subsets(rng: np.random.Generator, rows: int, size: int, chosen: int) -> Array:
    """Rows with `chosen` of `size` marked, every subset equally likely."""
    if chosen <= 1:
        position = rng.integers(size, size=(rows, 1)) if chosen else np.full((rows, 1), -1)
        return np.arange(size) == position
    # Selecting the smallest random keys is several times faster than shuffling.
    raw = rng.bit_generator.random_raw((rows * size + 1) // 2)
    keys = raw.view(np.uint32)[: rows * size].reshape(rows, size)
    marked = keys <= np.partition(keys, chosen - 1, axis=1)[:, chosen - 1, None]
    if np.count_nonzero(marked) > rows * chosen:  # equal keys at the cut
        tied = np.flatnonzero(marked.sum(axis=1) > chosen)
        marked[tied] = _subsets(rng, len(tied), size, chosen)
    return marked


def _shapes(block: Array, treated: Array) -> Array:
    return np.column_stack([np.bincount(block), np.bincount(block, treated).astype(np.int64)])


def blocks_in_formula(design: Design, cluster_names: Any) -> str | None:
    """The formula's finest factor within whose levels the treatment could have been assigned.

    Keeping the number treated in each level is exact whether or not the levels were blocks.
    Ignoring true blocks is not: for pairs it halves the variance under the null.
    """
    rows = design.rows
    cluster = None if cluster_names is None else label_codes(rows, "clusters", cluster_names)[0]
    for name in find_factors(design):
        level = label_codes(rows, "blocks", name)[0]
        splits_clusters = cluster is not None and not is_constant_within(cluster, level)
        if not splits_clusters and not is_constant_within(level, rows.arm):
            return name
    return None


def read_scheme(rows: Rows, block_names: Any, cluster_names: Any, draws: int, seed: int) -> Scheme:
    units = len(rows.y)
    cluster, treated, block = np.arange(units), rows.arm == 1, np.zeros(units, np.int64)
    if block_names is not None:
        block = label_codes(rows, "blocks", block_names)[0]
    if cluster_names is not None:
        cluster, labels = label_codes(rows, "clusters", cluster_names)
        hint = "If labels repeat between blocks, name both columns: clusters=[block, cluster]."
        fault = "hold both arms, but a cluster is assigned whole. For groups within which units "
        treated = _by_cluster(
            treated, cluster, labels, f"{fault}were assigned, use blocks=. {hint}"
        )
        block = _by_cluster(block, cluster, labels, f"lie in more than one block. {hint}")
    shapes = _shapes(block, treated)
    if not (shapes[:, 1] % shapes[:, 0]).any():
        raise CausalImputeError(
            f"No block of {block_names!r} holds both arms, so only one assignment is possible. "
            "If whole groups were assigned, name the column in clusters=."
        )
    block = np.argsort(np.lexsort(shapes.T[::-1]))[block]
    order = np.argsort(block, kind="stable")
    return Scheme(np.argsort(order)[cluster], block[order], treated[order], draws, seed)


def _by_cluster(values: Array, cluster: Array, labels: list[Any], fault: str) -> Array:
    """The value that all units of each cluster share."""
    shared = np.empty(len(labels), values.dtype)
    shared[cluster] = values
    if len(mixed := np.unique(cluster[shared[cluster] != values])):
        raise CausalImputeError(f"The clusters {listing(labels[i] for i in mixed)} {fault}")
    return shared
