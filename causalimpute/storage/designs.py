"""A Design as a manifest entry and arrays. The keys are the file format: never rename one."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from causalimpute.design import Design, Grouping, Rows, ScaleTerms, Units, Weighting
from causalimpute.design.censoring import FollowUp
from causalimpute.design.frames import clean_columns
from causalimpute.design.names import find_column
from causalimpute.exceptions import CausalImputeError
from causalimpute.storage import labels, propensities, scalars, surfaces
from causalimpute.storage.container import Arrays, Json

_OPTIONAL_ROWS = "count", "source", "sampling_weight", "chance"


def write(design: Design, keep: Sequence[str], arrays: Arrays) -> Json:
    if keep and design.in_memory is None:
        raise CausalImputeError(
            "A model of a Dask frame saves no rows, so it can keep no column. Leave out keep=."
        )
    return {
        "formula": design.formula,
        "outcome": design.outcome,
        "treatment": design.treatment,
        "arms": scalars.encode_all(design.arms),
        "outcome_levels": scalars.encode_all(design.outcome_levels),
        "outcome_scores": list(design.outcome_scores.items()),
        "exposure": design.exposure,
        "weighting": design.weighting.given,
        "propensity": propensities.write(design.propensity, arrays),
        "sources": design.sources,
        "other_names": design.other_names,
        "received": design.received,
        "surfaces": surfaces.write_inputs(design.surfaces, arrays),
        "columns": design.columns,
        "coefs": design.coefs,
        "terms": design.terms,
        "roles": design.roles,
        "centered": design.centered,
        "maps": arrays.put("maps", design.maps),
        "origin": arrays.put("origin", design.origin),
        "factors": arrays.put("factors", design.factors),
        "counts": design.counts.tolist(),
        "groupings": [
            {
                "name": grouping.name,
                "levels": labels.write(grouping.levels, f"group{i}_levels", arrays),
                "terms": grouping.terms,
                "maps": arrays.put(f"group{i}_maps", grouping.maps),
            }
            for i, grouping in enumerate(design.groupings, 1)
        ],
        "scale_terms": design.scale_terms and _write_scale(design.scale_terms, arrays),
        "gaps": [[column, arm, count] for (column, arm), count in design.gaps.items()],
        "dropped": design.dropped,
        "rows": design.in_memory
        and _write_rows(design.in_memory, [*design.columns, *keep], arrays),
    }


def read(entry: Json, arrays: Arrays) -> Design:
    if "counts" not in entry:  # format 1, in which every row stands for one unit
        counts = np.rint(arrays[entry["factors"]][:, 0, 0] ** 2).reshape(2, -1)
        entry = {**entry, "counts": counts, "scale_terms": None}
    return Design(
        formula=entry["formula"],
        outcome=entry["outcome"],
        treatment=entry["treatment"],
        arms=tuple(scalars.decode_all(entry["arms"])),
        outcome_levels=tuple(scalars.decode_all(entry["outcome_levels"])),
        outcome_scores=dict(entry.get("outcome_scores", ())),
        exposure=entry["exposure"],
        weighting=Weighting(**entry.get("weighting", {})),
        propensity=propensities.read(entry.get("propensity"), arrays),
        sources=tuple(map(tuple, entry.get("sources", ()))),
        other_names=tuple((j, name, term) for j, name, term in entry.get("other_names", ())),
        received=entry.get("received"),
        surfaces=surfaces.read_inputs(entry.get("surfaces", ()), arrays),
        columns=tuple(entry["columns"]),
        coefs=tuple(entry["coefs"]),
        terms=tuple(entry["terms"]),
        roles=tuple(entry["roles"]),
        centered=entry["centered"],
        maps=arrays[entry["maps"]],
        origin=arrays[entry["origin"]],
        factors=arrays[entry["factors"]],
        counts=np.array(entry["counts"], np.int64),
        groupings=tuple(
            Grouping(
                g["name"], labels.read(g["levels"], arrays), tuple(g["terms"]), arrays[g["maps"]]
            )
            for g in entry["groupings"]
        ),
        gaps=Counter({(column, arm): count for column, arm, count in entry["gaps"]}),
        dropped=entry["dropped"],
        in_memory=entry["rows"] and _read_rows(entry["rows"], arrays),
        encoder=None,
        scale_terms=_read_scale(entry["scale_terms"], arrays),
    )


def _write_scale(scale: ScaleTerms, arrays: Arrays) -> Json:
    matrix = arrays.put("scale_matrix", scale.matrix)
    return {"formula": scale.formula, "names": scale.names, "terms": scale.terms, "matrix": matrix}


def _read_scale(entry: Json, arrays: Arrays) -> ScaleTerms | None:
    if entry is None:
        return None
    names, terms = tuple(entry["names"]), tuple(entry["terms"])
    return ScaleTerms(entry["formula"], names, terms, arrays[entry["matrix"]])


def _write_rows(rows: Rows, wanted: Sequence[str], arrays: Arrays) -> Json:
    names = _columns_to_save(rows, wanted)
    frame, offset = clean_columns(rows.table.having(names), names), rows.units.offset
    received = rows.units.received
    return {
        "basis": arrays.put("basis", rows.units.basis),
        "offset": None if offset is None else arrays.put("offset", offset),
        "received": None if received is None else arrays.put("received", received),
        "groups": [
            arrays.put(f"group{i}_codes", codes)
            for i, codes in enumerate(rows.units.groups, 1)
            if codes is not None
        ],
        "y": arrays.put("y", rows.y),
        "arm": arrays.put("arm", rows.arm),
        "follow_up": rows.follow_up and _write_follow_up(rows.follow_up, arrays),
        **{n: arrays.put(n, a) for n in _OPTIONAL_ROWS if (a := getattr(rows, n)) is not None},
        "index": labels.write(rows.data.index, "index", arrays),
        "data": [
            labels.write(pd.Index(column, dtype=column.dtype), f"column{i}", arrays)
            for i, (_, column) in enumerate(frame.items())
        ],
    }


def _write_follow_up(follow_up: FollowUp, arrays: Arrays) -> Json:
    time, event = arrays.put("time", follow_up.time), arrays.put("event", follow_up.event)
    return {"time": time, "event": event, "horizon": follow_up.horizon}


def _read_follow_up(entry: Json, arrays: Arrays) -> FollowUp | None:
    return entry and FollowUp(arrays[entry["time"]], arrays[entry["event"]], entry["horizon"])


def _columns_to_save(rows: Rows, wanted: Sequence[str]) -> list[str]:
    """In the data's order, on which `y ~ .` depends. What a file kept once, it keeps again."""
    columns = rows.table.having(wanted).columns
    found = {find_column(name, columns) for name in wanted}
    return [name for name in rows.table.columns if rows.from_file or name in found]


def _read_rows(entry: Json, arrays: Arrays) -> Rows:
    columns = [labels.read(column, arrays) for column in entry["data"]]
    data = pd.DataFrame({column.name: pd.Series(column, dtype=column.dtype) for column in columns})
    units = Units(
        arrays[entry["basis"]],
        entry["offset"] and arrays[entry["offset"]],
        tuple(arrays[name] for name in entry["groups"]),
        received=entry.get("received") and arrays[entry["received"]],
    )
    data = data.set_axis(labels.read(entry["index"], arrays))
    optional = {name: arrays[entry[name]] for name in _OPTIONAL_ROWS if name in entry}
    return Rows(
        units,
        arrays[entry["y"]],
        arrays[entry["arm"]],
        data,
        from_file=True,
        follow_up=_read_follow_up(entry.get("follow_up"), arrays),
        **optional,
    )
