"""The terms `s()` and `flex()` as manifest entries and arrays. The keys are the file format."""

from collections.abc import Iterable

from causalimpute.design.surfaces import SurfaceInputs
from causalimpute.storage.container import Arrays, Json
from causalimpute.surfaces.features import Features
from causalimpute.surfaces.splines import Spline
from causalimpute.surfaces.surface import Surface

_ARRAYS = "centre", "source", "loadings", "block", "log_odds", "start"
_FUNCTIONS: dict[str, tuple[type[Features | Spline], tuple[str, ...]]] = {
    "features": (Features, ("pieces", "limits")),
    "spline": (Spline, ("knots", "matrix")),
}


def write_inputs(surfaces: Iterable[SurfaceInputs], arrays: Arrays) -> Json:
    return [
        {
            "name": inputs.name,
            "flexible": inputs.flexible,
            "crossed": inputs.crossed,
            "covariates": inputs.covariates,
            "matrix": arrays.put(f"surface{i}_inputs", inputs.matrix),
        }
        for i, inputs in enumerate(surfaces, 1)
    ]


def read_inputs(entries: Json, arrays: Arrays) -> tuple[SurfaceInputs, ...]:
    return tuple(
        SurfaceInputs(
            e["name"], e["flexible"], e["crossed"], tuple(e["covariates"]), arrays[e["matrix"]]
        )
        for e in entries
    )


def write(surface: Surface, name: str, arrays: Arrays) -> Json:
    kind = "features" if isinstance(surface.functions, Features) else "spline"
    values = {key: getattr(surface, key) for key in _ARRAYS}
    values |= {key: getattr(surface.functions, key) for key in _FUNCTIONS[kind][1]}
    return {"kind": kind} | {key: arrays.put(f"{name}_{key}", a) for key, a in values.items()}


def read(entry: Json, arrays: Arrays) -> Surface:
    kind, keys = _FUNCTIONS[entry["kind"]]
    functions = kind(*(arrays[entry[key]] for key in keys))
    return Surface(functions, *(arrays[entry[key]] for key in _ARRAYS))
