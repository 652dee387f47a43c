"""A Dask frame -> the Design that its rows would give in memory, without gathering them."""

from causalimpute.design.frames import is_dask
from causalimpute.design.partitioned.build import build_partitioned, refuse_family
from causalimpute.design.partitioned.partitions import Partitions

__all__ = ["Partitions", "build_partitioned", "is_dask", "refuse_family"]
