"""What both methods start from and end with: two arms, columns of labels, a completed table."""

from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design import Design, Options, Rows, build_design
from causalimpute.design.frames import describe_gaps
from causalimpute.design.labels import find_levels, is_text, refuse_near_duplicates
from causalimpute.exceptions import CausalImputeError, check_choice, listing


def read_two_arms(formula: str, data: Any, options: Options, for_groups: str) -> Design:
    """`for_groups` says what to pass in place of a multilevel term."""
    check_choice("missing", options.missing, ["raise", "drop"])
    design = build_design(formula, data, options)
    if design.groupings:
        raise CausalImputeError(
            f"{options.caller} fits no model, so it takes no multilevel term. Remove the term for "
            f"{design.groupings[0].name!r} from the formula, and name that column in {for_groups}."
        )
    if len(design.arms) > 2:
        raise CausalImputeError(
            f"{options.caller} compares two arms, and {design.treatment!r} has "
            f"{listing(design.arms)}. Take control and one other arm at a time, as "
            f"data[data[{design.treatment!r}].isin({list(design.arms[:2])!r})]."
        )
    return design


def label_codes(rows: Rows, option: str, names: Any) -> tuple[Array, list[Any]]:
    """Codes and labels for the combinations of the columns that an option names."""
    names = [names] if isinstance(names, str) else names
    if not (isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in names)):
        raise CausalImputeError(f"{option}= is a column's name, or a list of names.")
    codes, parts = np.zeros(len(rows.y), np.int64), []
    for name in names:
        column = rows.column(name)
        if column.hasnans:
            raise CausalImputeError(
                f"{name!r}, named in {option}=, is missing in {column.isna().sum():,} rows. "
                f"Fill it in, or remove those rows with data.dropna(subset=[{name!r}])."
            )
        own, levels = find_levels(column)
        if is_text(column):
            way_out = ", or make the column categorical if they really differ"
            refuse_near_duplicates(name, levels, way_out)
        _, first, codes = np.unique(
            codes * len(levels) + own, return_index=True, return_inverse=True
        )
        parts.append((levels, own))
    labels = [levels.take(own[first]).tolist() for levels, own in parts]
    return codes, labels[0] if len(labels) == 1 else list(zip(*labels))


def completed_table(design: Design, imputed: Array) -> pd.DataFrame:
    """One row a unit, given each unit's outcome under the arm that it was not in."""
    rows = design.rows
    y0, y1 = np.where(rows.arm, imputed, rows.y), np.where(rows.arm, rows.y, imputed)
    arm = pd.Index(design.arms, tupleize_cols=False).take(rows.arm)
    return pd.DataFrame(
        {"arm": arm.array, "observed": rows.y, "y0": y0, "y1": y1, "effect": y1 - y0},
        index=rows.data.index,
    )


def describe(design: Design) -> dict[str, str]:
    """The facts that head a report."""
    sizes = design.counts.sum(axis=0)
    arms = [f"{label} ({size:,} units)" for label, size in zip(design.arms, sizes)]
    facts = {
        "Formula": design.formula,
        "Treatment": f"{design.treatment}: {', '.join(arms[1:])} against {arms[0]}",
    }
    if design.outcome_levels:
        facts["Event"] = f"{design.outcome} = {design.outcome_levels[1]}"
    if design.dropped:
        gaps = describe_gaps(design.gaps, design.treatment)
        facts["Dropped"] = f"{design.dropped:,} rows with missing values: {gaps}"
    return facts
