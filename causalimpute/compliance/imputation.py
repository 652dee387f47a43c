"""Finite-sample estimands under noncompliance."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array, blocks
from causalimpute.compliance.designs import received
from causalimpute.compliance.effects import Compliance, cace_estimate
from causalimpute.compliance.mixture import STRATA
from causalimpute.compliance.posterior import StrataPosterior
from causalimpute.compliance.tables import COMPLIERS, OUTCOMES, StrataTables, strata_counts
from causalimpute.design.r_factors import members_of
from causalimpute.effects.domains import Domains
from causalimpute.effects.misfit import Review
from causalimpute.estimate import Estimate
from causalimpute.imputation import Imputation
from causalimpute.imputation.imputer import Imputer
from causalimpute.imputation.tables import Tables
from causalimpute.imputation.tiles import Assumptions
from causalimpute.imputation.totals import Totals
from causalimpute.outcome_model import VALUES_PER_TASK
from causalimpute.parallel import map_threads

_DRAWS_FOR_CHANCES = 1000


class StrataImputer(Imputer):
    def __init__(self, review: Review, seed: int, compliance: Compliance) -> None:
        super().__init__(review, seed)
        self._compliance = compliance

    def _imputation(self, assumptions: Assumptions) -> Imputation:
        return StrataImputation(self._review, assumptions, self._compliance)


class StrataImputation(Imputation):
    _model: StrataPosterior

    def __init__(self, review: Review, assumptions: Assumptions, compliance: Compliance) -> None:
        super().__init__(review, assumptions, None)
        self._compliance = compliance

    @cached_property
    def _totals(self) -> Totals | None:
        return strata_counts(self._model, self._assumptions, OUTCOMES)

    @cached_property
    def _tables(self) -> Tables:
        return StrataTables(self._model, self._assumptions, self._totals, OUTCOMES)

    def cace(self, *, by: Any = None) -> Estimate:
        model, assumptions = self._model, self._assumptions
        domains = Domains.of(self._design, by, by_arm=False)
        totals, code = strata_counts(model, assumptions, COMPLIERS), domains.codes()
        if totals is None or (sums := totals.sums(code, domains.count)) is None:
            sums = StrataTables(model, assumptions, totals, COMPLIERS).sums(code, domains.count)
        total, count = sums.transpose(1, 2, 0)
        effects = total / np.maximum(count, 1e-300)
        if not count.all():  # a draw with no complier gives the effect that one would have
            expected = self._compliance.model_effects(domains, surveyed=False)
            effects = np.where(count > 0, effects, expected)
        if assumptions.shift is None:
            self._compliance.review(domains, effects, self._review)
        return cace_estimate(model, "Finite-sample", domains, effects, f" ({self.assumption})")

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        frame, rows = super().to_frame(prob), self._design.rows
        chances = (rows.per_row(_chances(self._model)).T / rows.per_row(np.ones(len(rows.y)))).T
        frame.insert(1, "received", received(self._design)[rows.leading])
        return frame.assign(**{f"prob_{s}": column for s, column in zip(STRATA, chances.T)})


def _chances(model: StrataPosterior) -> Array:
    """Each row's posterior probability of each stratum: (rows, strata)."""
    rows, draws = model.design.rows, model.spaced(-(-_DRAWS_FOR_CHANCES // model.chains))
    first, cell, _ = rows.alike
    kind = 2 * rows.stratum(2)[first] + received(model.design)[first]
    chances = np.zeros((len(first), len(STRATA)))

    def work(cells: Array) -> None:
        own = first[cells]
        found = model.memberships(rows.units.take(own), rows.arm[own[0]], rows.y[own], draws)
        for stratum, chance in found.items():
            chances[cells, STRATA.index(stratum)] = np.atleast_2d(chance).mean(axis=0)

    size = VALUES_PER_TASK // len(draws)
    pieces = [own[piece] for own in members_of(kind, 8) for piece in blocks(len(own), size)]
    map_threads(work, pieces, "Classifying")
    return chances[cell]
