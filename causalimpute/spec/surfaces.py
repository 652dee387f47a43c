"""The terms `s()` and `flex()`: their variables and default priors, draws and graph."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from causalimpute import priors
from causalimpute.arrays import Array, blocks
from causalimpute.design import Design, Units
from causalimpute.design.propensity import Propensity
from causalimpute.design.surfaces import SurfaceInputs
from causalimpute.exceptions import CausalImputeError, CausalImputeWarning, warn
from causalimpute.families import Likelihood
from causalimpute.priors import Prior
from causalimpute.spec.cells import Cells
from causalimpute.spec.resolution import Coefficients, Scalars
from causalimpute.spec.terms import Contribution, Coords, Evaluate, Graph, Term, Values, Variable
from causalimpute.surfaces.chain import SLAB_DOF, LogPrior
from causalimpute.surfaces.features import Features
from causalimpute.surfaces.likelihood import Columns, Observations
from causalimpute.surfaces.search import BLOCKS, Setting, find_surface
from causalimpute.surfaces.surface import Surface, moments, smooth

MAX_FLEX_ARMS = 8
_ROWS = 4096
_LOG_SCALES = np.linspace(-25, 12, 7401)  # about the default's median, for tables of a prior


@dataclass(frozen=True)
class SurfaceEffects(Term):
    position: int  # among the design's surfaces
    design_inputs: SurfaceInputs
    propensity: Propensity | None  # whose scores are further inputs
    surface: Surface

    @property
    def name(self) -> str:
        return f"surface{self.position + 1}"

    @property
    def effect(self) -> str:
        return f"{self.name}_coef"

    @property
    def sd(self) -> Variable:
        return _sd_variable(self.position, self.design_inputs)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self.sd,)

    @property
    def coords(self) -> Coords:
        return {f"{self.name}_column": pd.RangeIndex(len(self.surface.source))}

    def inputs(self, basis: Array) -> Array:
        return inputs_of(self.design_inputs, self.propensity, basis)

    def columns(self, basis: Array) -> Array:
        """(columns, units)."""
        return self.surface.columns(self.inputs(basis))

    def on_columns(self, values: Values) -> Array:
        """The coefficients of the columns: (arms, draws, columns)."""
        return np.stack([values[self.effect] @ own.T for own in self.surface.maps])

    def bind(self, values: Values) -> Evaluate:
        on_columns = self.on_columns(values)
        latest: list[tuple[Any, Any]] = [(None, None)]  # callers go through arms and draws in turn

        def evaluate(units: Units, arm: int, draws: slice | Array) -> Contribution:
            own = on_columns[arm, draws]
            if len(units) > 4 * _ROWS:
                pieces = (
                    own @ self.columns(units.basis[rows]) for rows in blocks(len(units), _ROWS)
                )
                return Contribution(np.hstack(list(pieces)))
            basis, columns = latest[0]
            if basis is not units.basis:
                latest[0] = basis, columns = units.basis, self.columns(units.basis)
            return Contribution(own @ columns)

        return evaluate

    def standardise(self, values: Values) -> Array:
        """The standard normals behind the dense coefficients."""
        dense = slice(self.surface.dense)
        sd = values[self.sd.name][:, self.surface.block[dense]]
        return values[self.effect][:, dense] / np.maximum(sd, 1e-300)

    def add_effects(self, values: Values, prefix: str) -> Any:
        """Add the coefficients to the open PyMC model, and give them."""
        import pymc as pm

        surface, name, dims = self.surface, prefix + self.name, tuple(self.coords)
        if len(odds := surface.log_odds):
            dense = pm.Normal(f"{name}_z", shape=surface.dense)
            used = pm.Bernoulli(f"{name}_used", logit_p=odds)
            z = pm.math.concatenate(
                [dense, used * pm.StudentT(f"{name}_t", SLAB_DOF, shape=len(odds))]
            )
        else:
            z = pm.Normal(f"{name}_z", dims=dims)
        effects = z * values[self.sd.name][surface.block]
        return pm.Deterministic(prefix + self.effect, effects, dims=dims)

    def build(self, values: Values, graph: Graph) -> Any:
        import pytensor.tensor as pt

        columns, effects = self.columns(graph.basis.get_value()).T, values[self.effect]
        by_arm = pt.stack([pt.dot(own.toarray(), effects) for own in self.surface.maps], axis=1)
        return pt.dot(columns, by_arm)[pt.arange(len(columns)), graph.arm]


def inputs_of(inputs: SurfaceInputs, propensity: Propensity | None, basis: Array) -> Array:
    """(inputs, units). Log odds beyond 5 are all near certainty, so they are drawn in."""
    found = inputs.matrix.T @ basis.T
    if propensity is None:
        return found
    return np.vstack([found, 5 * np.tanh(propensity.score(basis).T / 5)])


def _sd_variable(position: int, inputs: SurfaceInputs) -> Variable:
    name, roles = f"surface{position + 1}", ("baseline", "effect")[: 1 + inputs.crossed]
    if inputs.flexible:
        labels = [f"sd(flex {role} {block})" for role in roles for block in BLOCKS]
    else:
        labels = [f"sd({inputs.name})", f"sd({inputs.name} effect)"][: len(roles)]
    places = np.arange(len(labels)).reshape(len(roles), -1)
    keys = {f"{role}_sd": own.tolist() for role, own in zip(roles, places)}
    return Variable(f"{name}_sd", {f"{name}_block": pd.Index(labels)}, tuple(labels), keys)


def default_scales(design: Design, unit: float) -> dict[str, Scalars]:
    """A smooth's has a spike at zero for a straight line, and a long tail for many bends."""
    found = {}
    for position, inputs in enumerate(design.surfaces):
        variable, prior = _sd_variable(position, inputs), Prior("Exponential", scale=unit / 2)
        if not inputs.flexible:
            prior = Prior("Gamma", alpha=0.5, beta=0.25 / unit)
        defaults = (prior,) * len(variable.labels)
        found[variable.name] = Scalars(variable.labels, defaults, defaults)
    return found


def log_priors(scalars: Scalars | None) -> list[LogPrior]:
    """Each scale's prior as a density of its logarithm. A table is quick, whatever the prior."""
    found: list[Any] = []
    for prior, default in zip(scalars.priors, scalars.defaults) if scalars else ():
        # The posterior may pile up against a bound, so the table reaches to just inside it.
        ends = np.multiply(priors.support(prior), [1 + 1e-9, 1 - 1e-9])
        own = np.append(priors.quantiles(prior), ends[np.isfinite(ends)])
        x = np.union1d(np.log(priors.median(default)) + _LOG_SCALES, np.log(own[own > 0]))
        height = np.maximum(priors.log_density(prior, np.exp(x)) + x, -1e100)
        found.append(partial(np.interp, xp=x, fp=height, left=-1e200, right=-1e200))
    return found


@dataclass(frozen=True)
class Linear:
    """A regression without its surfaces, with its coefficients measured from their prior mean."""

    likelihood: Likelihood
    cells: Cells
    maps: Array
    coefficients: Coefficients

    @property
    def columns(self) -> Columns:
        used = np.flatnonzero(self.maps.any(axis=(0, 2)))
        basis = self.cells.units.basis[:, used]
        return Columns(lambda rows: basis[rows].T, [sparse.csr_array(m[used]) for m in self.maps])

    @property
    def known(self) -> Array:
        rows = self.coefficients.normal_rows.copy()
        rows[:, -1] -= rows[:, :-1] @ self.coefficients.mean
        return rows

    @cached_property
    def observations(self) -> Observations:
        cells, row = self.cells, np.arange(len(self.cells.y))
        offset = (cells.units.basis @ (self.maps @ self.coefficients.mean).T)[row, cells.arm]
        offset += 0.0 if cells.units.offset is None else cells.units.offset
        start = np.zeros((2, len(row)))
        return Observations(self.likelihood, row, cells.arm, cells.y, cells.weight, offset, *start)


def has_quadratic(likelihood: Likelihood) -> bool:
    """Whether the likelihood is normal, or has a linear predictor and no other parameter."""
    return likelihood.conjugate or (likelihood.has_kernel and not likelihood.parameters(1.0))


def surface_terms(
    design: Design,
    linear: Linear,
    scalars: Mapping[str, Scalars],
    saved: tuple[Surface, ...] | None,
) -> tuple[SurfaceEffects, ...]:
    surfaces = _find_surfaces(design, linear, scalars) if saved is None else saved
    return tuple(
        SurfaceEffects(position, inputs, _scored(design, inputs), surface)
        for position, (inputs, surface) in enumerate(zip(design.surfaces, surfaces))
    )


def _scored(design: Design, inputs: SurfaceInputs) -> Propensity | None:
    """The model of assignment, if its scores are inputs of this surface."""
    propensity = design.propensity
    return propensity if inputs.flexible and isinstance(propensity, Propensity) else None


def _find_surfaces(
    design: Design, linear: Linear, scalars: Mapping[str, Scalars]
) -> tuple[Surface, ...]:
    """A smooth's columns follow from its covariate. Those of flex() are found from the outcomes."""
    found = []
    for position, inputs in enumerate(design.surfaces):
        if inputs.flexible:
            sd = scalars[_sd_variable(position, inputs).name]
            found.append(_search(design, inputs, linear, sd, scalars.get("sigma")))
        else:
            x = inputs_of(inputs, None, design.rows.units.basis)[0]
            found.append(smooth(x, design.rows.sizes, len(design.arms), inputs.crossed))
    return tuple(found)


def _search(
    design: Design, inputs: SurfaceInputs, linear: Linear, sd: Scalars, sigma: Scalars | None
) -> Surface:
    _refuse_for_flex(design, linear.likelihood, inputs.crossed)
    propensity, cells = _scored(design, inputs), linear.cells
    setting = Setting(
        inputs_of(inputs, propensity, cells.units.basis),
        cells.weight,
        0 if propensity is None else len(design.arms) - 1,
        inputs.crossed,
        linear.columns,
        linear.known,
        log_priors(sigma),
        log_priors(sd)[0],
        priors.median(sd.defaults[0]),
    )
    surface = find_surface(setting, linear.observations)
    _warn_of_fitted_noise(design, linear, surface)
    if cells.weight.sum() == design.size or not isinstance(surface.functions, Features):
        return surface
    everyone = inputs_of(inputs, propensity, design.rows.units.basis)
    return replace(surface, centre=moments(surface.functions, everyone, design.rows.sizes)[0])


def _warn_of_fitted_noise(design: Design, linear: Linear, surface: Surface) -> None:
    """A likelihood with no scale can explain overdispersion only by features, a few rows each."""
    used, rows = np.count_nonzero(surface.start), len(linear.cells.y)
    if not linear.likelihood.conjugate and used > np.clip(rows / 10, 40, 200):
        warn(
            f"flex() took {used} features to fit {rows:,} rows, so {design.outcome} probably "
            f"varies more than the {linear.likelihood.name} family allows, and the surface is "
            'fitting its noise. Pass family="gaussian", or for counts write smooths, as '
            'treat * s(age), with family="negative_binomial".',
            CausalImputeWarning,
        )


def _refuse_for_flex(design: Design, likelihood: Likelihood, crossed: bool) -> None:
    smooths = "or write smooths in its place, as treat * (s(age) + s(income))"
    if not has_quadratic(likelihood):
        raise CausalImputeError(
            "flex() fits the gaussian, lognormal, hurdle_lognormal, bernoulli and poisson "
            f"families. Pass one of those, {smooths}."
        )
    if design.groupings:
        raise CausalImputeError(
            "flex() cannot be combined with a multilevel term. If every group has every arm, "
            f"write + C({design.groupings[0].name}); {smooths}."
        )
    if design.scale_terms is not None:
        raise CausalImputeError(
            f"flex() cannot be combined with sigma=. Leave that out, {smooths}."
        )
    if crossed and len(design.arms) > MAX_FLEX_ARMS:
        raise CausalImputeError(
            f"flex() can be crossed with at most {MAX_FLEX_ARMS} arms. Add it to the treatment, "
            f"as treat + flex(...), {smooths}."
        )
