"""One part of a model as the samplers see it: few rows, no data frame, and its priors."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.design import Design, Grouping, own_rows
from causalimpute.design.identify import check_identified
from causalimpute.design.r_factors import sums
from causalimpute.families import Family, Part
from causalimpute.families.base import Parameter
from causalimpute.priors import Prior, support
from causalimpute.spec.cells import Cells, cells_of, response_factors, unit_counts
from causalimpute.spec.defaults import (
    default_coefficients,
    default_covariance,
    default_scale_slopes,
)
from causalimpute.spec.resolution import Coefficients, Scalars
from causalimpute.spec.scales import check_scales, groups_leave_residuals
from causalimpute.spec.surfaces import Linear, SurfaceEffects, default_scales, surface_terms
from causalimpute.spec.terms import (
    Constant,
    FixedEffects,
    GroupEffects,
    Offset,
    Pieces,
    Predictor,
    Term,
    Variable,
    vector,
)
from causalimpute.surfaces.surface import Surface


@dataclass(frozen=True)
class Regression:
    part: Part
    fixed: FixedEffects
    group_terms: tuple[GroupEffects, ...]
    predictors: tuple[Predictor, ...]  # "eta", then the family's own parameters
    factors: Array  # (arms, width + 1, width + 1), of the basis and this part's response
    counts: Array  # (arms,): the units behind those factors
    cells: Cells
    coefficients: Coefficients  # the priors of `fixed`
    scalars: dict[str, Scalars]  # those of every other variable, the family's parameters first
    surfaces: tuple[SurfaceEffects, ...] = ()

    @property
    def is_flexible(self) -> bool:
        return any(term.design_inputs.flexible for term in self.surfaces)

    @property
    def maps(self) -> Array:
        return self.fixed.maps

    @property
    def groupings(self) -> tuple[Grouping, ...]:
        return tuple(term.grouping for term in self.group_terms)

    @property
    def family_parameters(self) -> list[str]:
        return [predictor.parameter for predictor in self.predictors[1:]]

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The coefficients, then the variables of `scalars` in its order."""
        found = {v.name: v for p in self.predictors for term in p.terms for v in term.variables}
        return {name: found[name] for name in (self.fixed.variable.name, *self.scalars)}

    @cached_property
    def places(self) -> dict[str, Array]:
        """Where each of `variables` is in a point, which holds them end to end."""
        sizes = [len(variable.labels) for variable in self.variables.values()]
        return dict(zip(self.variables, np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])))

    @property
    def default_point(self) -> Array:
        """The middle of the default priors."""
        return np.hstack([self.coefficients.mean, *(s.centre for s in self.scalars.values())])

    @property
    def separate_priors(self) -> dict[int, tuple[Prior, tuple[float, float]]]:
        """By place in a point, each prior that `coefficients.normal_rows` omits, and its bounds."""
        own = self.coefficients.priors
        found = {int(j): (own[j], support(own[j])) for j in self.coefficients.other_than_normal}
        for name, scalars in self.scalars.items():
            for i, j in enumerate(self.places[name].tolist()):
                found[j] = scalars.priors[i], scalars.bounds(i)
        return found

    @property
    def piece_labels(self) -> list[str]:
        """Those of a learnt shape's parameters, which are many and mean little one by one."""
        terms = (term for predictor in self.predictors for term in predictor.terms)
        return [name for t in terms if isinstance(t, Pieces) for name in t.variable.labels]

    @property
    def size(self) -> int:
        """The number of parameters."""
        effects = sum(len(g.levels) * len(g.terms) for g in self.groupings)
        effects += sum(len(term.surface.source) for term in self.surfaces)
        return self.maps.shape[2] + effects + sum(len(s.priors) for s in self.scalars.values())

    def matrix(self, grouping: Grouping | None = None) -> Array:
        """The cells' rows of the design matrix, or of a grouping's."""
        maps = self.maps if grouping is None else grouping.maps
        return own_rows(self.cells.units.basis, self.cells.arm, maps)


def build_regression(design: Design, family: Family, part: Part, pooled: bool) -> Regression:
    """The part under its default priors, once its data are known to identify it."""
    factors, used = response_factors(design, family, part)
    counts = unit_counts(design, family, part, factors)
    check_identified(design, factors, counts, used, part.among)
    cells = cells_of(design, family, part, factors)

    exposure = counts.astype(float)
    if cells.units.offset is not None:
        exposure = np.bincount(cells.arm, cells.weight * np.exp(cells.units.offset))
    mean = sums(factors)[:, -1] / counts
    variance = np.sum(factors[:, 1:, -1] ** 2, axis=1) / counts
    centre, unit = part.likelihood.calibrate(mean, variance, counts, exposure)

    scalars = {}
    for parameter in part.likelihood.parameters(unit):
        separate = parameter.per_arm and not pooled
        labels = _own_variable(parameter, _arm_index(design) if separate else None).labels
        flat = parameter.log_flat_is_proper
        if flat and design.groupings and used is not None:
            owner = design.rows.arm % len(labels)
            sets = (used & (owner == k) for k in range(len(labels)))
            flat = all(groups_leave_residuals(design, members) for members in sets)
        defaults = (parameter.default,) * len(labels)
        scalars[parameter.name] = Scalars(labels, defaults, defaults, parameter.lower, flat)
    if "sigma" in scalars:
        check_scales(design, part, factors, counts, len(scalars["sigma"].labels) == 1)
        if (slopes := _scale_slopes(design, scalars["sigma"])) is not None:
            scalars[slopes.variable.name] = default_scale_slopes(design, slopes)
    for term in _group_terms(design, by_arm=not pooled):
        scalars |= default_covariance(design, term, unit)
    scalars |= default_scales(design, unit)
    coefficients = default_coefficients(design, part, factors, centre, unit)
    return _assemble(design, part, factors, counts, cells, coefficients, scalars)


def restore_regression(
    design: Design,
    family: Family,
    part: Part,
    factors: Array,
    coefficients: Coefficients,
    scalars: dict[str, Scalars],
    surfaces: tuple[Surface, ...] | None = None,
) -> Regression:
    """A saved part. No check or default is applied again, since either may have changed.

    Without its `surfaces`, they are found anew from the design's outcomes.
    """
    counts, cells = (
        unit_counts(design, family, part, factors),
        cells_of(design, family, part, factors),
    )
    return _assemble(design, part, factors, counts, cells, coefficients, scalars, surfaces)


def _assemble(
    design: Design,
    part: Part,
    factors: Array,
    counts: Array,
    cells: Cells,
    coefficients: Coefficients,
    scalars: dict[str, Scalars],
    surfaces: tuple[Surface, ...] | None = None,
) -> Regression:
    """The terms follow from the design, and from which of `scalars` go by arm."""
    beta = Variable("beta", {"coef": pd.Index(design.coefs)}, design.coefs)
    fixed = FixedEffects(beta, design.maps)
    group_terms = tuple(
        term if len(scalars[term.covariance.sd].priors) == term.covariance.columns else by_arm
        for term, by_arm in zip(_group_terms(design, False), _group_terms(design, True))
    )
    offset: tuple[Term, ...] = (Offset(),) if design.exposure and part.takes_exposure else ()
    linear = Linear(part.likelihood, cells, design.maps, coefficients)
    curved = surface_terms(design, linear, scalars, surfaces)
    predictors = [Predictor("eta", (fixed, *offset, *group_terms, *curved))]
    for parameter in part.likelihood.parameters(1.0):
        name = parameter.name
        own = _own_variable(parameter, _arms_of(design, scalars[name], parameter.pieces))
        if parameter.pieces is not None:
            predictors.append(Predictor(name, (Pieces(own),)))
        elif name == "sigma" and (slopes := _scale_slopes(design, scalars[name])) is not None:
            predictors.append(Predictor(name, (slopes, Constant(own, log=True)), log_link=True))
        else:
            predictors.append(Predictor(name, (Constant(own),)))
    return Regression(
        part,
        fixed,
        group_terms,
        tuple(predictors),
        factors,
        counts,
        cells,
        coefficients,
        scalars,
        curved,
    )


def _arm_index(design: Design) -> pd.Index:
    return pd.Index(design.arms, tupleize_cols=False)


def _arms_of(design: Design, scalars: Scalars, pieces: int | None = None) -> pd.Index | None:
    return _arm_index(design) if len(scalars.priors) > (pieces or 1) else None


def _own_variable(parameter: Parameter, arms: pd.Index | None) -> Variable:
    name = parameter.name
    if parameter.pieces is None:
        return vector(name, {}, [name + "{arm}"], arms, name)
    pieces = pd.RangeIndex(parameter.pieces)
    return vector(name, {"piece": pieces}, [f"{name}{{arm}}:{j}" for j in pieces], arms, name)


def _scale_slopes(design: Design, sigma: Scalars) -> FixedEffects | None:
    """The slopes of the log scale, a set for each scale. The columns are centred."""
    if (terms := design.scale_terms) is None:
        return None
    coords, arms = {"sigma_coef": pd.Index(terms.names)}, _arms_of(design, sigma)
    patterns = ["sigma{arm}:" + name for name in terms.names]
    sets = np.eye(len(sigma.priors))[np.arange(len(design.arms)) % len(sigma.priors)]
    maps = np.stack([np.kron(chosen, terms.matrix) for chosen in sets])
    return FixedEffects(vector("sigma_beta", coords, patterns, arms, "sigma_slopes"), maps)


def _group_terms(design: Design, by_arm: bool) -> list[GroupEffects]:
    """If `by_arm`, groups that were assigned whole, two or more to each arm, get SDs by arm."""
    terms = []
    for i, grouping in enumerate(design.groupings):
        assigned = None
        # A term with the treatment in it already gives the arms different spreads.
        if by_arm and (grouping.maps == grouping.maps[0]).all():
            assigned = design.rows.arm_of_groups(np.asarray(design.rows.units.groups[i]))
        if assigned is not None and np.bincount(assigned, minlength=len(design.arms)).min() < 2:
            assigned = None
        terms.append(GroupEffects(i, grouping, _arm_index(design), assigned))
    return terms
