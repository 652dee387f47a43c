"""Data frame -> checked arrays: formula, arms, centring."""

from causalimpute.design.build import Options, build_design
from causalimpute.design.containers import Design, Grouping, Rows, Units, own_rows
from causalimpute.design.new_units import encode_new

__all__ = [
    "Design",
    "Grouping",
    "Options",
    "Rows",
    "Units",
    "build_design",
    "encode_new",
    "own_rows",
]
