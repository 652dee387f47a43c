"""The checked arrays that everything above `design` works from."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design.encoder import Encoder
from causalimpute.design.frames import Gaps
from causalimpute.design.known_propensity import KnownPropensity
from causalimpute.design.propensity import Propensity
from causalimpute.design.r_factors import merge
from causalimpute.design.rows import Rows
from causalimpute.design.source import InMemory, Source
from causalimpute.design.surfaces import SurfaceInputs
from causalimpute.design.weights import UNWEIGHTED, Weighting
from causalimpute.exceptions import CausalImputeError, unknown

if TYPE_CHECKING:
    from causalimpute.design.partitioned import Partitions


@dataclass(frozen=True)
class Grouping:
    """One multilevel term. Under arm `k` its columns are `basis @ maps[k]`."""

    name: str
    levels: pd.Index
    terms: tuple[str, ...]
    maps: Array


@dataclass(frozen=True)
class ScaleTerms:
    """The regression for the scale. Its columns, `basis @ matrix`, have mean zero."""

    formula: str  # as given to `sigma=`
    names: tuple[str, ...]
    terms: tuple[str, ...]  # the term of each column
    matrix: Array  # (width, columns): no intercept, and none that the others determine


@dataclass(frozen=True)
class Design:
    """A formula applied to data. Under arm `k` the design matrix is `basis @ maps[k]`."""

    formula: str
    outcome: str
    treatment: str
    arms: tuple[Any, ...]  # labels, control first
    outcome_levels: tuple[Any, ...]  # (other, event) for a two-valued outcome, else ()
    exposure: str | None
    columns: tuple[str, ...]  # the data's columns that the formula uses
    coefs: tuple[str, ...]
    terms: tuple[str, ...]  # the term of each coefficient
    roles: tuple[str, ...]  # "intercept", "treatment" or "slope"
    centered: bool
    maps: Array  # (arms, width, coefs)
    origin: Array  # (width,): what was subtracted from the basis
    factors: Array  # (2 * arms, width + 1, width + 1): an R factor for each stratum
    counts: Array  # (2, arms): units by outcome observed or missing, and by arm
    groupings: tuple[Grouping, ...]
    gaps: Gaps  # the missing values for which rows were dropped
    dropped: int
    in_memory: Rows | None = field(repr=False)
    encoder: Encoder | None = field(repr=False)  # None after loading without the formula
    partitions: Partitions | None = field(default=None, repr=False)
    scale_terms: ScaleTerms | None = None
    weighting: Weighting = UNWEIGHTED
    propensity: Propensity | KnownPropensity | None = None
    sources: tuple[tuple[str, ...], ...] = ()  # the covariates behind each column of the basis
    other_names: tuple[tuple[int, str, str], ...] = ()  # see `Encoder.other_names`
    received: str | None = None  # the column of what units took, which `Units.received` codes
    outcome_scores: dict[Any, float] = field(default_factory=dict)  # of an ordered categorical
    surfaces: tuple[SurfaceInputs, ...] = ()  # with any, the predictor is not linear in the basis
    # Results that follow from the design alone. Refits share them, as `replace` keeps the dict.
    cache: dict[Any, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def source(self) -> Source | None:
        """None for a fit of a Dask frame that was saved and loaded."""
        if self.in_memory is None:
            return self.partitions
        return InMemory(self.in_memory, len(self.arms))

    def require_source(self) -> Source:
        if (source := self.source) is None:
            raise CausalImputeError(
                "This needs every row, and a result saved from a Dask frame holds none. "
                "Build the model from the frame again."
            )
        return source

    @property
    def rows(self) -> Rows:
        self.require_source()
        if self.in_memory is None:
            raise CausalImputeError(
                "This needs every row at once, which a model of a Dask frame never gathers. "
                "Average effects, their sensitivity and Imputation.to_frame() work on Dask; "
                "for the rest, fit a sample that fits in memory: data.sample(frac=...).compute()."
            )
        return self.in_memory

    @property
    def examples(self) -> Rows:
        """The rows, or for a Dask frame a few that show every level in every stratum."""
        return self.require_source().examples

    @property
    def horizon(self) -> float | None:
        """Under Surv(), the time to which the outcome is restricted."""
        follow_up = None if self.in_memory is None else self.in_memory.follow_up
        return None if follow_up is None else follow_up.horizon

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    @cached_property
    def whole(self) -> Array:
        """The factor of the basis over all units."""
        return merge(self.factors[:, :-1, :-1])

    @property
    def expanded(self) -> Design:
        """The same experiment with a row for each unit, for work that cannot use the counts."""
        if self.in_memory is None or self.rows.count is None:
            return self
        return replace(self, in_memory=self.rows.expanded(), cache={})

    @property
    def unsurveyed(self) -> Design:
        """Without the sampling weights: the population is then one of units like these."""
        if self.in_memory is None or self.rows.sampling_weight is None:
            return self
        if "unsurveyed" not in self.cache:
            rows = replace(self.rows, sampling_weight=None)
            self.cache["unsurveyed"] = replace(self, in_memory=rows, cache={})
        return self.cache["unsurveyed"]

    def with_rows(self, rows: Rows) -> Design:
        """The same columns and coding, on other rows."""
        factors, counts = rows.factors(len(self.arms))[0], rows.counts(len(self.arms))
        return replace(
            self, in_memory=rows, factors=factors, counts=counts.reshape(2, -1), cache={}
        )

    def arm_position(self, label: Any) -> int:
        if label not in self.arms:
            raise unknown("arm", label, self.arms)
        return self.arms.index(label)


def own_rows(basis: Array, arm: Array, maps: Array) -> Array:
    """Each unit's row of `basis @ maps[k]` for its own arm `k`."""
    matrix = np.empty((len(basis), maps.shape[2]))
    for k, arm_map in enumerate(maps):
        matrix[arm == k] = basis[arm == k] @ arm_map
    return matrix
