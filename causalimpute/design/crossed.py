"""Subgroups by several columns at once, as `by=["sex", "region"]`."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.design.containers import Design
from causalimpute.design.frames import clean_columns
from causalimpute.design.labels import codes_among
from causalimpute.design.source import Subgroups
from causalimpute.exceptions import CausalImputeError, listing

_MOST_COLUMNS = 5


def divide(design: Design, by: Any) -> Subgroups:
    """The subgroups of any `by=`. Several columns give the combinations that occur."""
    source = design.require_source()
    if not _names_columns(design, by):
        return source.subgroups(by)
    if len(set(by)) < len(by):
        raise CausalImputeError(f"by= names a column twice: {listing(by)}. Name each once.")
    if len(by) == 1:
        return source.subgroups(by[0])
    singles = [source.subgroups(name) for name in by]
    levels = [single.labels for single in singles]
    shape = tuple(map(len, levels))
    if design.partitions is None:
        cells = np.ravel_multi_index([np.asarray(single.codes) for single in singles], shape)
        found = source.subgroups(cells[design.rows.leading])
    else:
        frame = design.partitions.data
        found = source.subgroups(frame.map_partitions(_cells, by, levels, meta=(None, "int64")))
    positions = np.unravel_index(found.labels.to_numpy(np.int64), shape)
    labels = pd.MultiIndex.from_arrays([own[at] for own, at in zip(levels, positions)], names=by)
    return replace(found, combinations=labels)


def _names_columns(design: Design, by: Any) -> bool:
    """A list as long as the data holds a label for each row, unless it names columns alone."""
    if not isinstance(by, list | tuple) or not 0 < len(by) <= _MOST_COLUMNS:
        return False
    if not all(isinstance(name, str) for name in by):
        return False
    rows = design.in_memory
    return rows is None or len(by) != len(rows.index) or set(by) <= set(rows.data.columns)


def _cells(partition: pd.DataFrame, names: list[str], levels: list[pd.Index]) -> pd.Series:
    """Each row's combination as one number. A row without a label is one that the model drops."""
    columns, cells = clean_columns(partition, names), np.zeros(len(partition), np.int64)
    for name, own in zip(names, levels):
        known = columns[name].isin(own).to_numpy()
        cells *= len(own)
        cells[known] += codes_among("by=", columns[name][known], own)
    return pd.Series(cells, partition.index)
