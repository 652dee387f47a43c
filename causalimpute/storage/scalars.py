"""One label of any type as JSON: itself where JSON has the type, else `[type, *parts]`."""

import datetime as dt
import math
import zoneinfo
from collections.abc import Callable, Iterable
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

from causalimpute.exceptions import CausalImputeError
from causalimpute.storage.container import Json


def encode_all(values: Iterable[Any]) -> list[Json]:
    return [value if type(value) is str else encode(value) for value in values]


def decode_all(entries: Iterable[Json]) -> list[Any]:
    return [decode(entry) for entry in entries]


def encode(value: Any) -> Json:
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = pd.Index([value])[0]
    elif isinstance(value, np.generic):
        value = value.item()
    if value is pd.NA or value is pd.NaT:
        return ["NA" if value is pd.NA else "NaT"]
    match value:
        case None | bool() | int() | str():
            return value
        case float():
            return value if math.isfinite(value) else ["float", str(value)]
        case tuple():
            return ["tuple", *encode_all(value)]
        case frozenset():
            return ["frozenset", *encode_all(value)]
        case dt.datetime():
            stamp = pd.Timestamp(value)
            kind = "timestamp" if isinstance(value, pd.Timestamp) else "datetime"
            return [kind, int(stamp.asm8.view(np.int64)), stamp.unit, encode_zone(stamp.tz)]
        case dt.timedelta():
            span = pd.Timedelta(value)
            return ["timedelta", int(span.asm8.view(np.int64)), span.unit]
        case dt.date() | dt.time():
            return ["date" if isinstance(value, dt.date) else "time", value.isoformat()]
        case pd.Period():
            return ["period", value.ordinal, value.freqstr]
        case pd.Interval():
            return ["interval", encode(value.left), encode(value.right), value.closed]
        case bytes():
            return ["bytes", value.hex()]
        case PurePath():
            return ["path", value.as_posix()]
    for kind, of_text in _AS_TEXT.items():
        if isinstance(value, of_text):
            return [kind, str(value)]
    raise CausalImputeError(
        f"The label {value!r} is a {type(value).__name__}, which only pickle could save. "
        "Convert such labels to text, as with .astype(str), and fit again."
    )


def decode(entry: Json) -> Any:
    return _DECODERS[entry[0]](*entry[1:]) if isinstance(entry, list) else entry


def encode_zone(zone: Any) -> str | float | None:
    """An IANA name, or seconds east of UTC. A zone with neither keeps its instants, as UTC."""
    if zone is None:
        return None
    # zoneinfo, pytz and dateutil each keep the name in a place of their own.
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    name = name or getattr(zone, "_filename", "").partition("zoneinfo/")[2]
    return name or (zone.utcoffset(None) or dt.timedelta()).total_seconds()


def in_zone(instants: Any, zone: str | float | None) -> Any:
    if zone is None:
        return instants
    named = isinstance(zone, str)
    tz = zoneinfo.ZoneInfo(str(zone)) if named else dt.timezone(dt.timedelta(seconds=float(zone)))
    return instants.tz_localize("UTC").tz_convert(tz)


def _timestamp(ticks: int, unit: Any, zone: str | float | None) -> Any:
    return in_zone(pd.Timestamp(np.datetime64(ticks, unit)), zone)


_AS_TEXT: dict[str, type] = {
    "decimal": Decimal,
    "fraction": Fraction,
    "complex": complex,
    "uuid": UUID,
}
_DECODERS: dict[str, Callable[..., Any]] = {
    **_AS_TEXT,
    "NA": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "float": float,
    "tuple": lambda *parts: tuple(decode_all(parts)),
    "frozenset": lambda *parts: frozenset(decode_all(parts)),
    "timestamp": _timestamp,
    "datetime": lambda *parts: _timestamp(*parts).to_pydatetime(),
    "timedelta": lambda ticks, unit: pd.Timedelta(np.timedelta64(ticks, unit)),
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "period": lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    "interval": lambda left, right, closed: pd.Interval(decode(left), decode(right), closed),
    "bytes": bytes.fromhex,
    "path": Path,
}
