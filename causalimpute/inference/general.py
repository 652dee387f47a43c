"""NUTS on the PyMC model itself: slower to start than the other samplers, but it fits any model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from causalimpute.arrays import Array
from causalimpute.inference.datatree import values_from
from causalimpute.inference.nuts import compiling, run_nuts
from causalimpute.inference.pymc_model import build_pymc_model
from causalimpute.inference.sampler import Draws
from causalimpute.inference.variables import shape_of, vectors
from causalimpute.parallel import serial_blas, thread_count
from causalimpute.posterior import Settings
from causalimpute.priors import Prior, quantiles, support
from causalimpute.spec import Spec


@serial_blas()
def sample_pymc_model(
    spec: Spec,
    settings: Settings,
    rng: np.random.Generator,
    label: str | None,
    build: Callable[[Any], Any] = build_pymc_model,
) -> Draws:
    """Draws of all the model's parts, whose names carry their prefixes."""
    import nutpie

    with compiling():
        compiled = nutpie.compile_pymc_model(build(spec), initial_points=_starts(spec))
    first_target = 0.9 if spec.design.groupings or spec.design.surfaces else 0.8
    draws, statistics = run_nuts(compiled, settings, rng, label, 500, first_target, thread_count())
    return values_from(spec, draws), statistics


def _starts(spec: Spec) -> dict[str, Array]:
    """Start at the centre of the default priors, which suits the data, where the priors allow."""
    starts = {}
    for regression in spec.regressions:
        for name, vector in vectors(regression).items():
            centre = regression.default_point[regression.places[name]]
            for block in vector.blocks:
                points = [
                    _start(*pair, vector.lower) for pair in zip(block.priors, centre[block.members])
                ]
                starts[block.name] = np.reshape(points, shape_of(block.coords))
    return starts


def _start(prior: Prior, centre: float, lower: float) -> float:
    if prior.name == "Default" or not prior.proper:
        return centre if centre > support(prior)[0] else 1e-3
    inside = quantiles(prior)[1:-1]
    inside = inside[inside > lower]
    return float(np.clip(centre, inside[0], inside[-1])) if len(inside) else centre
