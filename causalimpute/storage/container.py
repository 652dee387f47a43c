"""The netCDF file: ArviZ's groups, and one of our own with a JSON manifest and named arrays."""

from __future__ import annotations

import io
import json
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 2
GROUP = "causalimpute"

type Json = Any


class Arrays(dict[str, Array]):
    """The file's arrays. The manifest refers to them by name."""

    def put(self, name: str, values: Array) -> str:
        self[name] = values
        return name


def write(path: Path, manifest: Json, arrays: Arrays, for_arviz: xr.DataTree) -> None:
    """Write beside `path`, then move into place, so that `path` is never half written."""
    target = path.resolve()  # a symbolic link stays one
    if target.is_dir() or not target.parent.is_dir():
        raise CausalImputeError(
            f"Cannot save to {str(target)!r}. Name a file in a folder that exists."
        )
    # HDF5 crashes the process if a write fails, so it gets memory and Python writes the disk.
    image = io.BytesIO()
    for_arviz.map_over_datasets(_with_plain_labels).to_netcdf(image, engine="h5netcdf")
    _append(image, json.dumps(manifest, allow_nan=False), arrays)
    try:
        with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as folder:
            draft = Path(folder, "draft.nc")
            with draft.open("wb") as file:
                file.write(image.getbuffer())
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)  # a private file stays private
            draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def _with_plain_labels(group: xr.Dataset) -> xr.Dataset:
    """netCDF takes few types of label, so ArviZ gets the others as text."""
    texts = {
        dim: np.array([_printable(str(label)) for label in index], object)
        for dim, index in group.indexes.items()
        if not (isinstance(index.dtype, np.dtype) and index.dtype.kind in "iuf")
    }
    return group.assign_coords(texts)


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\0")


def _append(image: io.BytesIO, manifest: str, arrays: Arrays) -> None:
    import h5netcdf

    with h5netcdf.File(image, "r+") as file:
        group = file.create_group(GROUP)
        group.attrs["format_version"] = FORMAT_VERSION
        group.attrs["manifest"] = manifest
        group.attrs["checksum"] = _checksum(manifest, arrays)
        for name, values in arrays.items():
            dims = {f"{name}_axis{axis}": size for axis, size in enumerate(values.shape)}
            group.dimensions.update(dims)
            stored = values.astype(np.int8) if values.dtype == bool else values
            variable = group.create_variable(name, tuple(dims), data=stored)
            if values.dtype == bool:
                variable.attrs["dtype"] = "bool"
            # The order of a sum, and so its last bit, follows the order in memory.
            variable.attrs["memory_order"] = np.argsort(-np.abs(values.strides), kind="stable")


def read(path: Path) -> tuple[Json, Arrays]:
    import h5netcdf

    with path.open("rb") as opened, refusing_damage(path), h5netcdf.File(opened, "r") as file:
        if GROUP not in file.groups:
            raise CausalImputeError(
                f"{str(path)!r} was not written by Results.save. For draws that you saved "
                "from Model.pymc_model, use model.results_from(arviz.from_netcdf(path))."
            )
        group = file[GROUP]
        if (version := int(group.attrs["format_version"])) > FORMAT_VERSION:
            raise CausalImputeError(
                f"{str(path)!r} has format version {version}, and this causalimpute reads up to "
                f"{FORMAT_VERSION}. Upgrade causalimpute."
            )
        manifest = group.attrs["manifest"]
        arrays = Arrays({name: _array(variable) for name, variable in group.variables.items()})
        if group.attrs["checksum"] != _checksum(manifest, arrays):
            raise ValueError("its checksum does not match")
        return json.loads(manifest), arrays


def _array(variable: Any) -> Array:
    values = variable[...]
    if variable.attrs.get("dtype") == "bool":
        values = values.astype(bool)
    order = np.atleast_1d(variable.attrs["memory_order"])
    return np.ascontiguousarray(values.transpose(order)).transpose(np.argsort(order))


def _checksum(manifest: str, arrays: Arrays) -> int:
    checksum = zlib.crc32(manifest.encode())
    for name in sorted(arrays):
        checksum = zlib.crc32(np.ascontiguousarray(arrays[name]).data, checksum)
    return checksum


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """A broken file can make HDF5, JSON or pandas fail in any way at all."""
    try:
        yield
    except CausalImputeError, MemoryError, ImportError:
        raise
    except Exception as error:
        raise CausalImputeError(
            f"{str(path)!r} is damaged, cut short, or not a file from Results.save "
            f"({type(error).__name__}: {error}). Copy it again, or fit and save again."
        ) from error
