"""The user's graph as functions of the draws, for any of the units and under any assignment."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.logprob import conditional_logp
from pytensor.compile import SharedVariable
from pytensor.graph import ancestors, graph_replace, vectorize_graph
from pytensor.tensor.basic import Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i
from pytensor.tensor.subtensor import AdvancedSubtensor

from causalimpute.arrays import Array, blocks
from causalimpute.families.graphs import NumpyFunction, is_random
from causalimpute.parallel import by_cloudpickle

type Draws = Mapping[str, Array]  # for each free variable, with the chains end to end

_VALUES_AT_ONCE = 2**21


def sources(outputs: Sequence[Any], stops: Iterable[Any] = ()) -> set[Any]:
    """The variables whose values, and not just whose shapes, the outputs are computed from."""
    shapes = [v for v in ancestors(outputs) if v.owner and isinstance(v.owner.op, Shape | Shape_i)]
    sizes = [v.owner.op.size_param(v.owner) for v in outputs if _has_size(v)]
    return set(ancestors(outputs, [*stops, *shapes, *sizes]))


def _has_size(variable: Any) -> bool:
    return is_random(variable) and variable.owner.op.ndims_params is not None


def freeze(outputs: Sequence[Any], replacements: Mapping[Any, Any]) -> list[Any]:
    """A copy with the replacements made and today's data built in, so it cannot change later."""
    used = list(ancestors(outputs, replacements))
    data = {
        v: pt.constant(v.get_value())
        for v in used
        if isinstance(v, SharedVariable) and isinstance(v, pt.TensorVariable)
    }
    chosen = data | {v: replacements[v] for v in used if v in replacements}
    return graph_replace(list(outputs), chosen, strict=False) if chosen else list(outputs)


class ParameterGraph:
    """The outcome's parameters, in terms of stand-ins for the free variables and the arms."""

    def __init__(
        self, outputs: Mapping[str, Any], free: Mapping[str, Any], treatment: Any, units: int
    ) -> None:
        used = set(ancestors(list(outputs.values())))
        self.outputs, self.treatment, self.units = dict(outputs), treatment, units
        self.free = {name: variable for name, variable in free.items() if variable in used}

    def __reduce__(self) -> tuple[Any, ...]:
        return by_cloudpickle(ParameterGraph, self.outputs, self.free, self.treatment, self.units)


class ParameterFunction:
    """The parameters under one assignment of all units, computed for just the rows asked for."""

    def __init__(self, graph: ParameterGraph, assignment: Array) -> None:
        treatment, self._graph = graph.treatment, graph
        arms = pt.constant(assignment.reshape(treatment.type.shape).astype(treatment.dtype))
        outputs = freeze(list(graph.outputs.values()), {treatment: arms})
        self._selector = selector = _RowSelector(graph.free.values())
        batched, outputs = _over_draws(graph.free, [selector.select(v) for v in outputs])
        self._function = NumpyFunction([selector.rows, *batched], outputs)

    def __call__(self, draws: Draws, chosen: slice | Array, rows: Array) -> dict[str, Array]:
        """Each is (draws, rows, ...)."""
        values = [draws[name][chosen] for name in self._graph.free]
        count = len(values[0])
        most = _VALUES_AT_ONCE // self._graph.units if self._selector.needs_all else count
        pieces = []
        for block in blocks(count, most):
            shape = block.stop - block.start, len(rows)
            arrays = self._function(rows, *(v[block] for v in values))
            pieces.append([np.broadcast_to(a, shape + a.shape[2:]) for a in arrays])
        joined = pieces[0] if len(pieces) == 1 else map(np.concatenate, zip(*pieces))
        return dict(zip(self._graph.outputs, joined))


class _RowSelector:
    """Moves `variable[rows]` down the graph to the data, so that work follows the rows."""

    def __init__(self, free: Iterable[Any]) -> None:
        self.rows = pt.vector("rows", dtype="int64")
        self.needs_all = False  # whether some step works on every unit in every draw
        self._free, self._selected = set(free), dict[Any, Any]()

    def select(self, variable: Any) -> Any:
        if variable not in self._selected:
            self._selected[variable] = self._select(variable)
        return self._selected[variable]

    def _select(self, variable: Any) -> Any:
        if variable.ndim == 0 or variable.type.broadcastable[0]:
            return variable
        if variable.owner is None or self._free.isdisjoint(ancestors([variable])):
            return variable[self.rows]
        node = variable.owner
        if (along := _inputs_along_rows(node)) is None:
            self.needs_all = True
            return variable[self.rows]
        inputs = [self.select(v) if i in along else v for i, v in enumerate(node.inputs)]
        return node.op.make_node(*inputs).outputs[variable.index]


def _inputs_along_rows(node: Any) -> Sequence[int] | None:
    """If each row of the output comes from the same row of some inputs, which those are."""
    op, inputs = node.op, node.inputs
    if isinstance(op, Elemwise) or (isinstance(op, Blockwise) and op.batch_ndim(node)):
        return range(len(inputs))
    if isinstance(getattr(op, "core_op", op), Dot):
        return [0]
    if isinstance(op, DimShuffle) and op.new_order[0] == 0:
        return [0]
    if isinstance(op, CAReduce) and op.axis is not None and 0 not in op.axis:
        return [0]
    if isinstance(op, Join) and op.axis != 0:
        return range(len(inputs))
    if isinstance(op, AdvancedSubtensor) and not any(isinstance(i, slice) for i in op.idx_list):
        indices = inputs[1:]
        if all(v.dtype != "bool" and v.ndim in (0, 1) for v in indices):
            return range(1, len(inputs))
    return None


def _over_draws(free: Mapping[str, Any], outputs: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Inputs and outputs with a first axis of draws."""
    batched = {v: pt.tensor(dtype=v.dtype, shape=(None, *v.type.shape)) for v in free.values()}
    vectorised = vectorize_graph(list(outputs), batched)
    padded = [pt.atleast_Nd(new, n=old.ndim + 1) for new, old in zip(vectorised, outputs)]
    return list(batched.values()), padded


def log_densities(model: Any, values: Mapping[Any, Any], variables: Sequence[Any]) -> list[Any]:
    """Each random variable's pointwise log density, when the model's all have these values."""
    named = {rv: values[rv].copy(name=rv.name) for rv in model.basic_RVs}
    found = {value.name: logp for value, logp in conditional_logp(named).items()}
    return [found[rv.name] for rv in variables]


def evaluate(outputs: Sequence[Any], free: Mapping[str, Any], draws: Draws, units: int) -> Array:
    """Outputs of one shape at every draw: (outputs, draws, ...)."""
    function = NumpyFunction(*_over_draws(free, outputs))
    pieces = []
    for block in blocks(len(next(iter(draws.values()))), _VALUES_AT_ONCE // units):
        arrays = function(*(draws[name][block] for name in free))
        pieces.append(
            [np.broadcast_to(a, (block.stop - block.start, *a.shape[1:])) for a in arrays]
        )
    return np.concatenate(pieces, axis=1)
