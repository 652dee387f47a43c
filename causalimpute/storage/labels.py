"""A pandas index or column of any dtype, as a manifest entry and arrays."""

import json
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.storage import scalars
from causalimpute.storage.container import Arrays, Json


def write(labels: pd.Index, name: str, arrays: Arrays) -> Json:
    """The entry for `labels`, whose arrays are put under names that start with `name`."""
    return {**_write_values(labels, name, arrays), "names": scalars.encode_all(labels.names)}


def read(entry: Json, arrays: Arrays) -> pd.Index:
    return _read_values(entry, arrays).set_names(scalars.decode_all(entry["names"]))


def _write_values(labels: pd.Index, name: str, arrays: Arrays) -> Json:
    dtype = labels.dtype
    if isinstance(labels, pd.RangeIndex):
        return {"kind": "range", "range": [labels.start, labels.stop, labels.step]}
    if isinstance(labels, pd.MultiIndex):
        labels = labels.remove_unused_levels()  # which would name units that are not in the model
        levels = [write(level, f"{name}_level{i}", arrays) for i, level in enumerate(labels.levels)]
        return {
            "kind": "multi",
            "levels": levels,
            "codes": arrays.put(name, np.stack(labels.codes)),
        }
    if isinstance(labels, pd.CategoricalIndex):
        return {
            "kind": "categorical",
            "categories": write(labels.categories, f"{name}_categories", arrays),
            "ordered": bool(labels.ordered),
            "codes": arrays.put(name, labels.codes),
        }
    if isinstance(labels, pd.DatetimeIndex | pd.TimedeltaIndex):
        return {
            "kind": "datetime" if isinstance(labels, pd.DatetimeIndex) else "timedelta",
            "ticks": arrays.put(name, labels.asi8),
            "unit": labels.unit,
            "zone": scalars.encode_zone(getattr(labels, "tz", None)),
            "regular": labels.freq is not None,
        }
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return {"kind": "numbers", "values": arrays.put(name, labels.to_numpy())}
    text = json.dumps(scalars.encode_all(labels.tolist()), allow_nan=False, separators=(",", ":"))
    stored = arrays.put(name, np.frombuffer(text.encode(), np.uint8))
    return {"kind": "json", "json": stored, "dtype": _dtype_name(dtype)}


def _dtype_name(dtype: Any) -> str | None:
    """What pandas can make the dtype from; None if the values say it better."""
    if isinstance(dtype, pd.ArrowDtype):
        parametrised = "<" in dtype.name or "(" in dtype.name
        # To pandas, "string[pyarrow]" is the name of another dtype.
        return None if parametrised else dtype.name.replace("string", "utf8")
    return None if isinstance(dtype, pd.IntervalDtype) else dtype.name


def _read_values(entry: Json, arrays: Arrays) -> pd.Index:
    match entry["kind"]:
        case "range":
            return pd.RangeIndex(*entry["range"])
        case "multi":
            levels = [read(level, arrays) for level in entry["levels"]]
            return pd.MultiIndex(levels, list(arrays[entry["codes"]]))
        case "categorical":
            categories, codes = read(entry["categories"], arrays), arrays[entry["codes"]]
            return pd.Index(pd.Categorical.from_codes(codes, categories, entry["ordered"]))
        case "datetime" | "timedelta" as kind:
            ticks = arrays[entry["ticks"]].view(f"{kind}64[{entry['unit']}]")
            times = scalars.in_zone(pd.Index(ticks), entry["zone"])
            return type(times)(times, freq="infer") if entry["regular"] else times
        case "numbers":
            return pd.Index(arrays[entry["values"]])
        case "json":
            values = scalars.decode_all(json.loads(arrays[entry["json"]].tobytes()))
            return pd.Index(values, dtype=entry["dtype"], tupleize_cols=False)
    raise ValueError(f"labels of the unknown kind {entry['kind']!r}")
