"""The covariates of a design by name, read from its arrays so that no formula is evaluated."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.design.identify import TOLERANCE, dependent_columns


@dataclass(frozen=True)
class Covariate:
    """One column of the design. Its values are `centred + origin`."""

    name: str
    centred: Array
    origin: float


def find_covariates(design: Design) -> list[Covariate]:
    """Each distinct column that varies, and an indicator for each factor's reference level."""
    basis = design.rows.units.basis
    by_term: dict[str, list[Covariate]] = defaultdict(list)
    # Only columns with one mean and one peak can be copies, which spares comparing every two.
    alike: dict[tuple[float, int], list[Array]] = defaultdict(list)
    names: set[str] = set()
    for j, name, term in _named_columns(design):
        column, origin = basis[:, j], float(design.origin[j])
        peak = int(column.argmax())
        # I(treat * age) is zero under control, and a copy of age under treatment.
        is_copy = any(np.array_equal(other, column) for other in alike[origin, peak])
        if is_copy or column.min() == column[peak]:
            continue
        alike[origin, peak].append(column)
        short = _without_treatment(name, design.treatment)
        covariate = Covariate(name if short in names else short, column, origin)
        names.add(covariate.name)
        by_term[_without_treatment(term, design.treatment)].append(covariate)
    return [c for term, own in by_term.items() for c in (*_reference(design, term, own), *own)]


def find_factors(design: Design) -> list[str]:
    """The data's columns that enter as factors of three levels or more, the finest first."""
    columns = [_column(term) for term, width in Counter(design.terms).most_common() if width > 1]
    return [name for name in columns if name in design.columns and name != design.treatment]


def independent_columns(covariates: list[Covariate], group: Array) -> tuple[Array, list[int]]:
    """The covariates less their means in each group, without those that the others then span.

    Also gives the positions of those that remain.
    """
    matrix = np.empty((len(group), len(covariates)), order="F")
    for column, covariate in zip(matrix.T, covariates):
        column[:] = centre_within(covariate.centred, group)
    noise = np.array([TOLERANCE * np.linalg.norm(c.centred) for c in covariates])
    keep = sorted(set(range(len(covariates))) - set(dependent_columns(matrix, noise)))
    return matrix[:, keep], keep


def centre_within(values: Array, group: Array) -> Array:
    shifted = values - values[0]  # a large offset would cost digits
    return shifted - (np.bincount(group, shifted) / np.bincount(group))[group]


def _named_columns(design: Design) -> Iterator[tuple[int, str, str]]:
    """Each basis column in use, with the plainest coefficient that uses it, and its term."""
    maps = np.concatenate([design.maps, *(g.maps for g in design.groupings)], axis=2)
    varying = [term for grouping in design.groupings for term in grouping.terms]
    names, terms = [*design.coefs, *varying], [*design.terms, *varying]
    others = {j: (j, name, term) for j, name, term in design.other_names}
    for j, arms_using in enumerate((maps != 0).sum(axis=0)):
        if j and arms_using.any():
            yield j, names[arms_using.argmax()], terms[arms_using.argmax()]
        elif j in others:
            yield others[j]


def _without_treatment(name: str, treatment: str) -> str:
    """`age` from `treat:age` or `age:C(treat)[T.1]`."""
    plain = f"`?{re.escape(treatment)}`?"
    factor = rf"(?:{plain}|C\({plain}(?:,[^:]*)?\))(?:\[[^\]]*\])?"
    return re.sub(rf"^{factor}:|:{factor}(?=:|$)", "", name)


def _column(term: str) -> str:
    """`site` from `C(site)` or `C(site, Sum)`."""
    return re.sub(r"^C\((?:`(.*?)`|([^,]*?))(?:,[^:]*)?\)$", r"\1\2", term)


def _reference(design: Design, term: str, dummies: list[Covariate]) -> list[Covariate]:
    """The level that has no dummy: it can be out of balance, or absent from an arm, like any."""
    if len(dummies) < 2 or ":" in term:
        return []
    rest = np.ones(len(dummies[0].centred), bool)
    for dummy in dummies:
        on = dummy.centred == 1 - dummy.origin
        if not (on | (dummy.centred == -dummy.origin)).all():
            return []
        rest &= ~on
    if not rest.any():
        return []
    column = _column(term)
    label = design.rows.data[column].iloc[rest.argmax()] if column in design.columns else "other"
    return [Covariate(f"{term}[{label}]", rest - rest.mean(), float(rest.mean()))]
