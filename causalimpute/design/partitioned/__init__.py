"""A Dask frame -> the Design that its rows would give in memory, without gathering them."""

from causalimpute.design.partitioned.build import build_partitioned, refuse_family
from causalimpute.design.partitioned.partitions import Partitions
from causalimpute.design.table import is_dask

__all__ = ["Partitions", "build_partitioned", "is_dask", "refuse_family"]
