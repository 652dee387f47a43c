"""The fitted mixture, as the outcome model that effects, imputation and checks work from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.compliance.mixture import STRATA, Mixture
from causalimpute.compliance.spec import StrataSpec
from causalimpute.design import Design, Units
from causalimpute.families import NUMPY, Parameters
from causalimpute.inference.convergence import sampling_problems
from causalimpute.inference.datatree import to_datatree
from causalimpute.outcome_model import OutcomeModel
from causalimpute.posterior import Posterior, Run

if TYPE_CHECKING:
    import xarray as xr

_MODES = (
    "A mixture is hard to sample if few comply, or if its chains settle in different modes, which "
    "share the outcomes out between the strata in different ways. That affects what rests on the "
    "model"
)


@dataclass(frozen=True)
class StrataPosterior(OutcomeModel):
    """It is no `Posterior`, so that nothing takes its regressions for independent ones."""

    spec: StrataSpec
    run: Run

    @cached_property
    def joint(self) -> Posterior:
        """All the parameters, for whatever only names, stores or summarises them."""
        return Posterior(self.spec, self.run)

    @cached_property
    def components(self) -> dict[str, Posterior]:
        found = {}
        for name, spec in self.spec.components.items():
            drawn = ((n.partition(f"{name}_"), draws) for n, draws in self.run.values.items())
            values = {own: draws for (before, _, own), draws in drawn if not before}
            found[name] = Posterior(spec, replace(self.run, values=values))
        return found

    @property
    def design(self) -> Design:
        return self.spec.design

    @property
    def family(self) -> Mixture:
        return self.spec.family

    @property
    def family_is_default(self) -> bool:
        return self.spec.family_is_default

    @property
    def chains(self) -> int:
        return self.joint.chains

    @property
    def size(self) -> int:
        return self.joint.size

    @property
    def seed(self) -> int:
        return self.joint.seed

    @property
    def supplied_idata(self) -> xr.DataTree:
        return to_datatree(self.joint)

    @cached_property
    def parameter_draws(self) -> pd.DataFrame:
        return self.joint.parameter_draws

    @cached_property
    def problems(self) -> list[str]:
        divergent = int(self.run.statistics["diverging"].sum())
        found = sampling_problems(self.parameter_draws, self.chains, divergent)
        safe = "; the population cace() does not." if self.spec.exclusion else "."
        if found and len(self.components) > 1:
            found[-1] += f" {_MODES}{safe}"
        return found

    def thin(self, draws: int) -> StrataPosterior:
        return StrataPosterior(self.spec, self.joint.thin(draws).run)

    def parameters(self, units: Units, arm: int, draws: slice | Array = slice(None)) -> Parameters:
        p = self.joint.parameters(units, arm, draws)
        unshifted = np.broadcast_to(0.0, p["complier_eta"].shape)
        return {**p, "eta": unshifted, "assigned": arm, "received": units.received}

    def log_likelihood(self) -> Array:
        """Of all take-up and outcomes, in each draw."""
        rows, total = self.design.rows, np.zeros(self.size)
        (first, _, weight), stratum = rows.alike, rows.stratum(2)
        for kind in np.unique(stratum):
            cells = stratum[first] == kind

            def work(draws: slice, kind: int = kind, cells: Array = cells) -> Array:
                p = self.parameters(rows.units.take(first[cells]), kind % 2, draws)
                if kind < 2:
                    return self.family.log_density(rows.y[first[cells]], p) @ weight[cells]
                chances = np.broadcast_arrays(*self.family.log_chances(p, NUMPY).values(), p["eta"])
                return np.logaddexp.reduce(chances[:-1]) @ weight[cells]

            total += self.over_draws(int(cells.sum()), work, "Log likelihood")
        return total

    def parameters_of(
        self, names: list[str], units: Units, arm: int, draws: slice | Array
    ) -> Parameters:
        """Those of some components only, and of the shares."""
        return {
            f"{name}_{key}": value
            for name, component in self.components.items()
            if name in names or name not in STRATA
            for key, value in component.parameters(units, arm, draws).items()
        }

    def shares(self, units: Units, draws: slice | Array) -> dict[str, Array]:
        """Each stratum's chance given the covariates alone: (draws, units)."""
        shape = np.arange(self.size)[draws].size, len(units)
        shares = self.family.shares(self.parameters_of([], units, 0, draws))
        return {stratum: np.broadcast_to(share, shape) for stratum, share in shares.items()}

    def memberships(
        self, units: Units, arm: int, y: Array, draws: slice | Array
    ) -> dict[str, Array | float]:
        """The chances of the strata open to units that were assigned and took the same.

        They are given the outcomes, which are all seen or all missing.
        """
        took = 0 if units.received is None else int(units.received[0])
        strata = self.family.open_to(arm, took)
        if len(strata) == 1:
            return {strata[0]: 1.0}
        p = self.parameters_of(strata, units, arm, draws)
        logs = self.family.log_chances({**p, "assigned": arm, "received": took}, NUMPY)
        if not np.isnan(y[0]):
            for stratum in strata:
                logs[stratum] += self.family.outcome.log_density(y, self.family.within(p, stratum))
        other, complier = strata
        chance = NUMPY.sigmoid(logs[complier] - logs[other])
        return {complier: chance, other: 1 - chance}
