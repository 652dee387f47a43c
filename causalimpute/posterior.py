"""A spec with draws of its parameters, and what those say of any unit under any arm."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design import Design, Units
from causalimpute.families import NUMPY, Family, Parameters
from causalimpute.outcome_model import LinearMean, OutcomeModel
from causalimpute.parallel import serial_blas
from causalimpute.spec import Spec
from causalimpute.spec.resolution import group_cholesky


@dataclass(frozen=True)
class Settings:
    """What `fit` was asked for, so that a refit can ask the same."""

    draws: int
    chains: int
    seed: int
    sampler: str = "auto"
    tune: int | None = None
    target_accept: float | None = None


@dataclass(frozen=True)
class Run:
    """Arrays whose first axis is the chains, end to end."""

    values: dict[str, Array]  # "beta", "sigma", "group1_effect", ..., each with its part's prefix
    statistics: dict[str, Array]
    sampler: str
    settings: Settings


@dataclass(frozen=True)
class Posterior(OutcomeModel):
    spec: Spec
    run: Run

    @property
    def design(self) -> Design:
        return self.spec.design

    @property
    def chains(self) -> int:
        return self.run.settings.chains

    @property
    def size(self) -> int:
        return self.chains * self.run.settings.draws

    @property
    def seed(self) -> int:
        return self.run.settings.seed

    @property
    def family(self) -> Family:
        return self.spec.family

    @property
    def family_is_default(self) -> bool:
        return self.spec.family_is_default

    @cached_property
    def linear(self) -> LinearMean | None:
        if not self.family.additive:
            return None
        values, design = self.run.values, self.design
        effects = tuple(values[f"group{i + 1}_effect"] for i in range(len(design.groupings)))
        sigma = np.broadcast_to(values["sigma"], (self.size, len(design.arms)))
        return LinearMean(design, self.on_basis[""], effects, sigma if self.family.linear else None)

    def thin(self, draws: int) -> Posterior:
        kept, run = self.spaced(draws), self.run
        values, stats = ({n: a[kept] for n, a in d.items()} for d in (run.values, run.statistics))
        settings = replace(run.settings, draws=len(kept) // self.chains)
        return Posterior(self.spec, Run(values, stats, run.sampler, settings))

    def averaged(self) -> Posterior:
        """One draw, at the posterior means."""
        values = {name: a.mean(axis=0, keepdims=True) for name, a in self.run.values.items()}
        settings = replace(self.run.settings, draws=1, chains=1)
        return Posterior(self.spec, Run(values, {}, self.run.sampler, settings))

    @cached_property
    def on_basis(self) -> dict[str, Array]:
        """For each part's prefix, the coefficients of the basis: (arms, draws, width)."""
        with serial_blas():
            return {
                r.part.prefix: self.run.values[f"{r.part.prefix}beta"] @ r.maps.transpose(0, 2, 1)
                for r in self.spec.regressions
            }

    def group_root(self, name: str) -> Array:
        """The Cholesky factor of the covariance of "group1" or the like: (draws, terms, terms)."""
        sd = self.run.values[f"{name}_sd"]
        root = np.zeros((*sd.shape, sd.shape[1]))
        rows = group_cholesky(sd, self.run.values.get(f"{name}_vine"), sd.shape[1], NUMPY)
        for t, row in enumerate(rows):
            root[:, t, : t + 1] = np.stack(row, axis=-1)
        return root

    @cached_property
    def coefficient_draws(self) -> pd.DataFrame:
        regressions = self.spec.regressions
        draws = np.hstack([self.run.values[f"{r.part.prefix}beta"] for r in regressions])
        return pd.DataFrame(
            draws, columns=[n for r in regressions for n in self.spec.coef_labels(r)]
        )

    @cached_property
    def parameter_draws(self) -> pd.DataFrame:
        """The coefficients, then scales and the like, under the names that a summary shows."""
        pieces = [self.coefficient_draws]
        for regression in self.spec.regressions:
            for name, scalars in regression.scalars.items():
                draws = self.run.values[regression.part.prefix + name]
                if name.endswith("_vine"):
                    root = self._group_roots[regression.part.prefix + name.removesuffix("_vine")]
                    root = root / np.linalg.norm(root, axis=2, keepdims=True)
                    rows, columns = np.tril_indices(root.shape[1], -1)
                    draws = np.sum(root[:, rows] * root[:, columns], axis=2)
                pieces.append(
                    pd.DataFrame(draws, columns=self.spec.labelled(regression, scalars.labels))
                )
        return pd.concat(pieces, axis=1)

    @cached_property
    def _group_roots(self) -> dict[str, Array]:
        names = (name.removesuffix("_sd") for name in self.run.values if name.endswith("_sd"))
        return {name: self.group_root(name) for name in names}

    def parameters(self, units: Units, arm: int, draws: slice | Array = slice(None)) -> Parameters:
        """The family's parameters for these units under one arm."""
        p: dict[str, Array] = {}
        for regression in self.spec.regressions:
            prefix = regression.part.prefix
            eta = self.on_basis[prefix][arm, draws] @ units.basis.T
            if units.offset is not None:
                eta += units.offset
            for i, (grouping, codes) in enumerate(zip(regression.groupings, units.groups), 1):
                maps = grouping.maps[arm]
                z = (units.basis if maps[1:].any() else units.basis[:1]) @ maps
                if codes is None:
                    spread = z @ self._group_roots[f"{prefix}group{i}"][draws]
                    p[f"{prefix}eta_var"] = p.get(f"{prefix}eta_var", 0) + np.sum(
                        spread**2, axis=-1
                    )
                    continue
                effects = self.run.values[f"{prefix}group{i}_effect"][draws]
                for t in range(z.shape[1]):
                    eta += effects[:, :, t].take(codes, axis=1) * z[:, t]
            p[f"{prefix}eta"] = eta
            for name in regression.family_parameters:
                values = self.run.values[prefix + name]
                p[prefix + name] = values[draws, arm % values.shape[1], None]
        return p
