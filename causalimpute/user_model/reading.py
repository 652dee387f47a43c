"""A PyMC model and its draws as an outcome model, or the refusal that says why they are not one."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from causalimpute.arrays import Array
from causalimpute.design import Design, Rows, Units
from causalimpute.design.arms import MAX_ARMS
from causalimpute.design.table import Table
from causalimpute.exceptions import CausalImputeError, check_choice, listing
from causalimpute.families import Parameters
from causalimpute.families.from_distribution import Distribution
from causalimpute.families.graphs import NumpyFunction, detach
from causalimpute.inference.pymc_model import OTHER_UNITS
from causalimpute.user_model.graph import (
    Draws,
    ParameterFunction,
    ParameterGraph,
    evaluate,
    freeze,
    log_densities,
    sources,
)
from causalimpute.user_model.outcomes import ObservedFamily, UserModel, end_to_end

_DRAWS_CHECKED = 8


def read_model(
    model: Any, idata: Any, treatment: Any, outcome: Any, data: Any, seed: int
) -> UserModel:
    if not isinstance(model, pm.Model):
        raise CausalImputeError(
            f"model must be a pm.Model; got {type(model).__name__}. From a ci.Model, pass its "
            "pymc_model."
        )
    if OTHER_UNITS in model.named_vars:
        raise CausalImputeError(
            "This is the pymc_model of rows that stand for many units, and from_pymc would take "
            "each row for one. Use that Model's results_from(idata), or give each unit a row."
        )
    assigned, rv = _treatment(model, treatment), _outcome(model, outcome)
    observed = {v: _value(model.rvs_to_values[v]) for v in model.observed_RVs}
    design = _design(model, assigned, rv, observed[rv], data)
    draws = _draws(model, idata, observed)
    free = {v.name: pt.tensor(dtype=v.dtype, shape=draws[v.name].shape[1:]) for v in model.free_RVs}
    values = {model[name]: v for name, v in free.items()}
    values |= {v: pt.constant(array.astype(v.dtype)) for v, array in observed.items()}

    try:
        template, parameters = detach(rv, model.basic_RVs)
    except NotImplementedError:
        raise _unreadable(rv.name) from None
    _refuse_mediators(model, assigned, rv, list(parameters.values()))
    names = [f"parameter{i}" for i in range(len(parameters))]
    distribution = Distribution(template, dict(zip(names, parameters)))
    distribution.require_cdf()
    arms = pt.tensor(dtype=assigned.dtype, shape=_value(assigned).shape)
    outputs = freeze(list(parameters.values()), values | {assigned: arms})
    graph = ParameterGraph(dict(zip(names, outputs)), free, arms, design.size)
    if not graph.free:
        raise CausalImputeError(f"{rv.name!r} depends on no free variable, so nothing was learnt.")

    others = [v for v in model.basic_RVs if v is not rv]
    likelihood, *terms = freeze(
        [*log_densities(model, values, [rv, *others]), *model.potentials], values
    )
    prior_terms = evaluate([term.sum() for term in terms], free, draws, design.size)
    kind = pm.printing.str_for_dist(rv, include_params=False).split(" ~ ")[-1]
    size = prior_terms.shape[1]
    checked = np.unique(np.linspace(0, size - 1, _DRAWS_CHECKED).astype(int))
    # Asked for backwards, so that the comparison with PyMC also checks how rows are selected.
    own = ParameterFunction(graph, design.rows.arm)(draws, checked, np.arange(design.size)[::-1])
    own = {name: array[:, ::-1] for name, array in own.items()}
    family = ObservedFamily(distribution, f"{kind}, from PyMC", design, own)
    found = UserModel(design, family, graph, idata.copy(deep=True), prior_terms, seed)
    some = {name: array[checked] for name, array in draws.items()}
    _verify(found, checked, own, evaluate([likelihood], free, some, design.size)[0])
    return found


def _value(variable: Any) -> Array:
    return np.array(NumpyFunction([], freeze([variable], {}))()[0])


def _treatment(model: Any, name: Any) -> Any:
    if not model.data_vars:
        raise CausalImputeError(
            "The model has no pm.Data, so the arms cannot be changed. Write "
            f'arm = pm.Data("{name if isinstance(name, str) else "arm"}", codes), compute from it '
            "all that depends on the arm, and sample again."
        )
    check_choice("pm.Data for treatment=", name, [v.name for v in model.data_vars])
    return model[name]


def _outcome(model: Any, name: Any) -> Any:
    names = [v.name for v in model.observed_RVs]
    if not names:
        raise CausalImputeError(
            "The model has no observed variable. The outcome needs a distribution with observed=; "
            "a pm.Potential cannot be imputed from."
        )
    if name is None and len(names) > 1:
        raise CausalImputeError(
            f"The model has several observed variables ({listing(names)}). Say which is the "
            f"outcome, as outcome={names[-1]!r}."
        )
    name = names[0] if name is None else name
    whole = str(name).removesuffix("_observed")
    if f"{whole}_unobserved" in model.named_vars:
        raise CausalImputeError(
            f"Some values of {whole!r} are missing, so PyMC split it in two. Sample a model of the "
            'rows that have an outcome, or use ci.Model(..., missing="impute").'
        )
    check_choice("observed variable for outcome=", name, names)
    return model[name]


def _design(model: Any, assigned: Any, rv: Any, y: Array, data: Any) -> Design:
    """An experiment with no covariates, blocks or clusters that we know of."""
    codes = _value(assigned)
    if y.ndim != 1 or codes.shape not in (y.shape, (*y.shape, 1)):
        raise CausalImputeError(
            f"The outcome {rv.name!r} has shape {y.shape} and the treatment {assigned.name!r} "
            f"{codes.shape}. Both must be vectors with one value for each unit."
        )
    labels = np.unique(codes)
    if not 2 <= len(labels) <= MAX_ARMS or (labels != np.arange(len(labels))).any():
        raise CausalImputeError(
            f"The treatment {assigned.name!r} has the values {listing(labels)}. It must code from "
            f"2 to {MAX_ARMS} arms as 0 for control, then 1, 2 and so on, each with some units."
        )
    if data is None:
        dim = (model.named_vars_to_dims.get(rv.name) or [None])[0]
        names = model.coords.get(dim) or range(len(y))
        index = pd.Index(names, name=dim, tupleize_cols=False)
        data = pd.DataFrame({assigned.name: codes.ravel(), rv.name: y}, index)
    table = Table.of(data)
    frame, arm = table.frame, codes.ravel().astype(np.intp)
    arms = int(arm.max()) + 1
    if len(frame) != len(y):
        raise CausalImputeError(
            f"data has {len(frame):,} rows and the model has {len(y):,} units. Pass the rows that "
            "the model was given, in the same order."
        )
    for name, column in ((assigned.name, arm), (rv.name, y)):
        if name in table.columns:
            _refuse_other_order(table.having([name]), name, column)
    units = Units(np.ones((len(y), 1)), row=np.arange(len(y)))
    rows = Rows(units, y.astype(float), arm, frame, native=table.native)
    maps = np.eye(arms)[:, None, :]
    maps[:, :, 0] = 1
    return Design(
        formula="",
        outcome=rv.name,
        treatment=assigned.name,
        arms=tuple(range(arms)),
        outcome_levels=(0, 1) if isinstance(rv.owner.op, pm.Bernoulli) else (),
        exposure=None,
        columns=(),
        coefs=("Intercept", *(f"{assigned.name}[T.{k}]" for k in range(1, arms))),
        terms=("Intercept", *[assigned.name] * (arms - 1)),
        roles=("intercept", *["treatment"] * (arms - 1)),
        centered=True,
        maps=maps,
        origin=np.zeros(1),
        factors=rows.factors(arms)[0],
        counts=rows.counts(arms)[0].reshape(2, -1),
        groupings=(),
        gaps=Counter(),
        dropped=0,
        in_memory=rows,
        encoder=None,
    )


def _refuse_other_order(frame: pd.DataFrame, name: str, values: Array) -> None:
    """A column with a variable's name and values, but not its order, shows that rows were moved."""
    if pd.api.types.is_numeric_dtype(frame[name]):
        column = frame[name].to_numpy(float, na_value=np.nan)
        if np.array_equal(np.sort(column), np.sort(values)) and (column != values).any():
            raise CausalImputeError(
                f"data has {name!r} in another order than the model does. Pass the rows in the "
                "order that the model was given."
            )


def _draws(model: Any, idata: Any, observed: Mapping[Any, Array]) -> Draws:
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise CausalImputeError("idata must be a DataTree with a posterior, as pm.sample gives.")
    posterior = idata["posterior"].dataset
    if not posterior.sizes.get("chain") or not posterior.sizes.get("draw"):
        raise CausalImputeError(
            "The posterior needs the dimensions chain and draw, as pm.sample gives. To keep one "
            "chain, select it with a list: idata.sel(chain=[0])."
        )
    if absent := [v.name for v in model.free_RVs if v.name not in posterior]:
        raise CausalImputeError(
            f"The posterior has no draws of {listing(absent)}. Pass this model's own draws, with "
            "every free variable kept."
        )
    given = {v.name: _value(v) for v in model.data_vars} | {v.name: a for v, a in observed.items()}
    for group in {"constant_data", "observed_data"} & set(idata.children):
        for name in given.keys() & idata[group].data_vars.keys():
            if not _same(idata[group][name].to_numpy().ravel(), given[name].ravel()):
                raise CausalImputeError(
                    f"The model's {name!r} is not the data that these draws were sampled from. If "
                    "you changed it with pm.set_data, put it back."
                )
    draws = {v.name: end_to_end(posterior[v.name]) for v in model.free_RVs}
    shapes = [tuple(_value(v.shape)) for v in model.free_RVs]
    for (name, array), shape in zip(draws.items(), shapes):
        if array.shape[1:] != shape or not np.isfinite(array).all():
            raise CausalImputeError(
                f"The draws of {name!r} must be finite and have the model's shape, "
                f"{tuple(map(int, shape))}. Pass this model's own draws, whole."
            )
    return draws


def _refuse_mediators(model: Any, assigned: Any, rv: Any, parameters: list[Any]) -> None:
    """Another variable is held at its fitted values, which is right only if no arm can move it."""
    parents = sources(parameters, model.basic_RVs)
    for other in model.basic_RVs:
        if other in parents and assigned in sources([other]):
            raise CausalImputeError(
                f"{rv.name!r} depends on {other.name!r}, whose own distribution depends on the "
                f"treatment {assigned.name!r}, so its values under another arm are unknown. Leave "
                "it out if it was measured after treatment. If it is latent, write it as its "
                "mean plus its scale times a standard variable."
            )


def _verify(found: UserModel, checked: Array, own: Parameters, likelihood: Array) -> None:
    """At a few draws, that the arms matter, each only to its own unit, and as PyMC has it."""
    design, rows = found.design, found.design.rows
    under = [found.parameters(rows.units, k, checked) for k in range(len(design.arms))]
    for k, p in enumerate(under):
        members = rows.arm == k
        if not all(_same(p[name][:, members], own[name][:, members]) for name in own):
            raise CausalImputeError(
                f"A unit's distribution depends on other units' values of {design.treatment!r}, "
                "so it has no one outcome for each arm. If the model centres the treatment, "
                f"subtract a fixed number in place of {design.treatment}.mean()."
            )
        found.family.log_density(rows.y, p)  # refuses parameters that the arm puts out of range
    if all(np.array_equal(p[name], under[0][name]) for p in under for name in p):
        raise CausalImputeError(
            f"{design.outcome!r} does not depend on the pm.Data {design.treatment!r}, so every "
            "effect would be zero. Compute the outcome's parameters from that variable, not from "
            "the array or the design matrix that holds the same codes."
        )
    if not _same(found.family.log_density(rows.y, own), likelihood):
        raise _unreadable(design.outcome)


def _same(one: Array, other: Array) -> bool:
    """To the rounding of single precision."""
    if one.shape != other.shape:
        return False
    one, other = one.astype(float), other.astype(float)
    size = np.abs(one[np.isfinite(one)]).max(initial=0)
    return np.allclose(one, other, rtol=1e-5, atol=1e-7 * size, equal_nan=True)


def _unreadable(name: str) -> CausalImputeError:
    return CausalImputeError(
        f"The likelihood of {name!r} is not one distribution for each unit, independent given the "
        "parameters. Write dependence between units as latent variables, and weights as rows."
    )
