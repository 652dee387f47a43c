"""A spec with draws of its parameters, and what those say of any unit under any arm."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design import Design, Units
from causalimpute.families import Family, Parameters
from causalimpute.outcome_model import LinearMean, OutcomeModel
from causalimpute.parallel import serial_blas
from causalimpute.spec import Regression, Spec
from causalimpute.spec.terms import Evaluate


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
    changed_model: bool = False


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

    @property
    def changed_model(self) -> bool:
        """Whether the user's own draws reflect a potential or other evidence that they added."""
        return self.run.changed_model

    @cached_property
    def linear(self) -> LinearMean | None:
        if not self.family.additive or self.design.surfaces:
            return None
        (regression,), design = self.spec.regressions, self.design
        values, arms = self.values_of(regression), len(design.arms)
        groupings, effects = [], []
        for term in regression.group_terms:
            grouping = term.grouping
            if term.covariance.by_arm:  # a set of columns for each arm, zero under the others
                maps = np.stack([np.kron(own, m) for own, m in zip(np.eye(arms), grouping.maps)])
                grouping = replace(grouping, terms=grouping.terms * arms, maps=maps)
            sets = range(arms if term.covariance.by_arm else 1)
            groupings.append(grouping)
            effects.append(np.concatenate([term.under_arm(values, k) for k in sets], axis=2))
        sigma = None
        if self.family.linear and design.scale_terms is None:
            sigma = np.broadcast_to(values["sigma"], (self.size, arms))
        with serial_blas():
            coefficients = regression.fixed.on_basis(values)
        design = replace(design, groupings=tuple(groupings)) if groupings else design
        return LinearMean(design, coefficients, tuple(effects), sigma)

    def thin(self, draws: int) -> Posterior:
        return self.take(self.spaced(draws))

    def take(self, kept: Array) -> Posterior:
        """The draws at these positions, which are shared equally between the chains."""
        run = self.run
        values, stats = ({n: a[kept] for n, a in d.items()} for d in (run.values, run.statistics))
        settings = replace(run.settings, draws=len(kept) // self.chains)
        return Posterior(
            self.spec, replace(run, values=values, statistics=stats, settings=settings)
        )

    def averaged(self) -> Posterior:
        """One draw, at the posterior means."""
        values = {name: a.mean(axis=0, keepdims=True) for name, a in self.run.values.items()}
        settings = replace(self.run.settings, draws=1, chains=1)
        return Posterior(self.spec, Run(values, {}, self.run.sampler, settings))

    def sigma_points(self) -> Posterior:
        """Two draws for each parameter, with the mean and covariance of all the draws."""
        values = self.run.values
        draws = np.hstack([a.reshape(self.size, -1) for a in values.values()])
        mean = draws.mean(axis=0)
        root = np.linalg.qr(draws - mean, mode="r")
        root *= np.sqrt(len(root) / self.size)
        ends = np.cumsum([a[0].size for a in values.values()])
        pieces = np.hsplit(mean + np.vstack([root, -root]), ends)
        points = {n: p.reshape(-1, *a.shape[1:]) for (n, a), p in zip(values.items(), pieces)}
        settings = replace(self.run.settings, draws=2 * len(root), chains=1)
        return Posterior(self.spec, Run(points, {}, self.run.sampler, settings))

    def values_of(self, regression: Regression) -> dict[str, Array]:
        """One part's draws, by their names without its prefix."""
        names = (*regression.variables, *(term.effect for term in regression.group_terms))
        names += tuple(term.effect for term in regression.surfaces)
        return {name: self.run.values[regression.part.prefix + name] for name in names}

    def group_effects(self, name: str) -> tuple[Array, pd.Index, pd.Index]:
        """A grouping's effects as (draws, groups, terms), with the labels of groups and terms.

        Those of a group that was assigned whole are under its own arm.
        """
        found = [
            (regression, term)
            for regression in self.spec.regressions
            for term in regression.group_terms
            if term.grouping.name == name
        ]
        draws = np.concatenate([self.values_of(r)[term.effect] for r, term in found], axis=2)
        terms = [label for r, term in found for label in self.spec.labelled(r, term.grouping.terms)]
        return draws, found[0][1].grouping.levels.rename(name), pd.Index(terms)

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
            values = self.values_of(regression)
            for term in regression.group_terms:
                values[term.covariance.vine] = term.correlations(values)
            # The scales of flex() mean little one by one, and `importance()` says what it found.
            hidden = [term.sd.name for term in regression.surfaces if term.design_inputs.flexible]
            for name, scalars in regression.scalars.items():
                if name in hidden:
                    continue
                labels = self.spec.labelled(regression, scalars.labels)
                pieces.append(pd.DataFrame(values[name], columns=labels))
        return pd.concat(pieces, axis=1)

    def parameters(self, units: Units, arm: int, draws: slice | Array = slice(None)) -> Parameters:
        """The family's parameters for these units under one arm."""
        return {
            regression.part.prefix + name: value
            for regression in self.spec.regressions
            for name, value in self.part_parameters(regression, units, arm, draws).items()
        }

    def part_parameters(
        self, regression: Regression, units: Units, arm: int, draws: slice | Array
    ) -> Parameters:
        """One part's, without its prefix. The units may be its cells."""
        p: dict[str, Array] = {}
        for predictor in regression.predictors:
            name = predictor.parameter
            first, *others = self._terms[regression.part.prefix + name]
            total = first(units, arm, draws).value
            for evaluate in others:
                value, variance = evaluate(units, arm, draws)
                if variance is None:
                    total += value
                else:
                    p[f"{name}_var"] = p.get(f"{name}_var", 0) + variance
            p[name] = np.exp(total) if predictor.log_link else total
        return p

    @cached_property
    def _terms(self) -> dict[str, list[Evaluate]]:
        with serial_blas():
            return {
                r.part.prefix + predictor.parameter: [
                    term.bind(self.values_of(r)) for term in predictor.terms
                ]
                for r in self.spec.regressions
                for predictor in r.predictors
            }
