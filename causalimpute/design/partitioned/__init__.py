"""A Dask frame -> the Design that its rows would give in memory, without gathering them."""

from causalimpute.design.partitioned.build import build_partitioned
from causalimpute.design.partitioned.partitions import Partitions

__all__ = ["Partitions", "build_partitioned"]
