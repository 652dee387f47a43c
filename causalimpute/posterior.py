"""A spec with draws of its parameters, and what those say of any unit under any arm."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from causalimpute.arrays import Array, blocks
from causalimpute.design import Design, Units
from causalimpute.design.triangle import sizes, sums
from causalimpute.families import NUMPY, Parameters
from causalimpute.parallel import map_threads, serial_blas
from causalimpute.spec import Spec
from causalimpute.spec.resolution import group_cholesky

VALUES_PER_TASK = 2**18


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
class Posterior:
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

    def spaced(self, draws: int) -> Array:
        """Positions of `draws` evenly spaced draws from each chain, or of all that there are."""
        available = self.run.settings.draws
        within = np.arange(min(draws, available)) * available // min(draws, available)
        return (np.arange(self.chains)[:, None] * available + within).ravel()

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

    def mean_predictors(self, factors: Array, code: Array | None) -> Array:
        """The mean linear predictor of sets of units under each arm: (draws, sets, arms).

        It comes from each set's factor. Given `code`, each unit's set, it includes the units'
        group effects, and only then costs anything per row.
        """
        size = np.maximum(sizes(factors), 1)
        means = (self.on_basis[""] @ (sums(factors)[:, :-1].T / size)).transpose(1, 2, 0)
        for i, grouping in enumerate(self.design.groupings if code is not None else ()):
            units, shape = self.design.rows.units, (len(size), len(grouping.levels))
            effects = self.run.values[f"group{i + 1}_effect"]
            for arm, t in np.ndindex(means.shape[2], len(grouping.terms)):
                share = units.basis @ grouping.maps[arm, :, t] / size[code]
                weights = sparse.csr_array((share, (code, units.groups[i])), shape)
                means[:, :, arm] += effects[:, :, t] @ weights.T
        return means

    def over_units(self, count: int, work: Callable[[slice], Array], label: str) -> Array:
        """Join, along its first axis, the work on blocks of units small enough for all draws."""
        return np.concatenate(map_threads(work, blocks(count, VALUES_PER_TASK // self.size), label))

    def over_draws(self, units: int, work: Callable[[slice], Array], label: str) -> Array:
        """Join, along its first axis, the work on blocks of draws small enough for all units."""
        return np.concatenate(map_threads(work, blocks(self.size, VALUES_PER_TASK // units), label))
