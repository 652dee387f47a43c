"""Data frame -> checked arrays: formula, arms, centring."""

from causalimpute.design.build import build_design
from causalimpute.design.containers import Design, Grouping, ScaleTerms, own_rows
from causalimpute.design.entry import read_design
from causalimpute.design.new_units import encode_new
from causalimpute.design.options import Options
from causalimpute.design.rows import Rows, Units
from causalimpute.design.source import Source, Subgroups
from causalimpute.design.weights import Weighting

__all__ = [
    "Design",
    "Grouping",
    "Options",
    "Rows",
    "ScaleTerms",
    "Source",
    "Subgroups",
    "Units",
    "Weighting",
    "build_design",
    "encode_new",
    "own_rows",
    "read_design",
]
