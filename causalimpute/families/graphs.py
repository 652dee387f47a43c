"""PyTensor graphs as NumPy functions, and a PyMC variable cut loose from its parameters."""

from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.utils import ParameterValueError
from pytensor.compile import Mode, SharedVariable
from pytensor.graph import Apply, Constant, FunctionGraph, ancestors, rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable

from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError
from causalimpute.parallel import pytensor_lock

# PyTensor would run these one value at a time in Python.
_VECTORISED: dict[type, Callable[..., Any]] = {
    ps.Softplus: lambda x: pt.maximum(x, 0) + pt.log1p(pt.exp(-abs(x))),
    ps.Log1mexp: lambda x: pt.switch(x < -0.7, pt.log1p(-pt.exp(x)), pt.log(-pt.expm1(x))),
    ps.Clip: lambda x, low, high: pt.minimum(pt.maximum(x, low), high),
    ps.Second: lambda x, y: pt.broadcast_to(y, pt.broadcast_shape(x, y)),
}
_REWRITES = ("ShapeOpt", "canonicalize", "stabilize", "specialize")


def is_random(variable: Any) -> bool:
    op = variable.owner and variable.owner.op
    return isinstance(op, RandomVariable | SymbolicRandomVariable)


class NumpyFunction:
    """A graph run by NumPy and SciPy, which has nothing to compile and frees the GIL."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        # Random variables may be there for their shapes alone, until the rewrites remove them.
        generators = [v for v in ancestors(outputs) if isinstance(v, SharedVariable)]
        graph = FunctionGraph([*inputs, *generators], list(outputs))
        # Rewrites for C look for a BLAS library to link to, and warn if there is none.
        with pytensor_lock:
            rewrite_graph(graph, include=_REWRITES, exclude=["cxx_only"])
        if any(map(is_random, graph.variables)):
            raise NotImplementedError("The graph is random.")
        for node in graph.toposort():
            if isinstance(node.op, Elemwise) and type(node.op.scalar_op) in _VECTORISED:
                quick = _VECTORISED[type(node.op.scalar_op)](*node.inputs)
                graph.replace(node.out, quick.astype(node.out.dtype))
        self._dtypes = [variable.dtype for variable in inputs]
        with pytensor_lock:
            self._function = pytensor.function(
                graph.inputs[: len(inputs)],
                graph.outputs,
                Mode("py", None),
                on_unused_input="ignore",
            )
        # A PyTensor function keeps its working values, so each thread borrows a copy.
        self._idle: SimpleQueue[Any] = SimpleQueue()

    def __call__(self, *arrays: Array) -> list[Array]:
        try:
            function = self._idle.get_nowait()
        except Empty:
            with pytensor_lock:
                function = self._function.copy()
        try:
            with np.errstate(all="ignore"):
                return function(*map(np.asarray, arrays, self._dtypes))
        except ParameterValueError as error:
            raise CausalImputeError(
                f"The outcome's distribution needs {str(error).splitlines()[0]}, which fails for "
                "some unit under some arm. Keep its parameters in range with a link function."
            ) from None
        finally:
            self._idle.put(function)


def detach(rv: Any, fixed: Sequence[Any] = ()) -> tuple[Any, dict[Any, Any]]:
    """A vector of random variables, rebuilt so that it can have any length.

    Also returns, for each input of the new variable, the expression that it stands for, whose
    first axis is the old vector's or has length one. The random variables in `fixed`, a model's
    own, are parameters. Any other is part of the distribution, as a mixture's components are.
    """
    parameters: dict[Any, Any] = {}
    known = set(fixed)

    def argument(variable: Any, ndim: int) -> Any:
        if any(is_random(v) and v not in known for v in ancestors([variable], known)):
            return rebuild(variable)
        if isinstance(variable, Constant) and np.isinf(variable.data).all():
            return variable  # PyMC reads an infinite constant as no bound
        variable = pt.atleast_Nd(variable, n=ndim)
        parameters[placeholder := _any_length(variable)] = variable
        return placeholder

    def rebuild(variable: Any) -> Any:
        node, op, ndim = variable.owner, variable.owner.op, variable.ndim
        if isinstance(op, CensoredRV):
            return op.rv_op(*(argument(v, ndim) for v in node.inputs))
        if isinstance(op, TruncatedRV):
            base = rebuild(op.base_rv_op.make_node(*node.inputs[:-2]).default_output())
            inputs = [*base.owner.inputs, *(argument(v, ndim) for v in node.inputs[-2:])]
        elif isinstance(op, SymbolicRandomVariable) and op.inline_logprob:
            inner = op.inner_outputs[variable.index]
            return rebuild(substitute(inner, dict(zip(op.inner_inputs, node.inputs))))
        elif not is_random(variable):  # a transformation of one, as pm.CustomDist allows
            inputs = [v if _is_number(v) else argument(v, ndim) for v in node.inputs]
            return op.make_node(*inputs).outputs[variable.index]
        elif op.ndims_params is None or op.ndim_supp:
            raise NotImplementedError(f"{op} is not a distribution of one number.")
        else:
            cores = dict(zip(op.dist_params(node), op.ndims_params))
            inputs = [
                argument(v, ndim + cores[v])
                if v in cores
                else pt.NoneConst
                if v is op.size_param(node)
                else v
                for v in node.inputs
            ]
        if isinstance(op, RandomVariable):
            return op.make_node(*inputs).default_output()
        # Its density is found from the op and the inputs, so the graph that draws it can stay.
        outputs = [_any_length(v) if v is variable else v.type() for v in node.outputs]
        return Apply(op, inputs, outputs).outputs[variable.index]

    return rebuild(rv), parameters


def _any_length(variable: Any) -> Any:
    return pt.tensor(dtype=variable.dtype, shape=(None, *variable.type.shape[1:]))


def _is_number(variable: Any) -> bool:
    return all(variable.type.broadcastable) and all(
        v.owner or isinstance(v, Constant) for v in ancestors([variable])
    )


def substitute(output: Any, replacements: dict[Any, Any]) -> Any:
    """Unlike `clone_replace`, this leaves the replacements themselves as they are."""
    for node in toposort([output], list(replacements)):
        copy = node.op.make_node(*(replacements.get(v, v) for v in node.inputs))
        replacements |= dict(zip(node.outputs, copy.outputs))
    return replacements[output]
