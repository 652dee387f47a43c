"""NUTS on the PyMC model itself: slower to start than the other samplers, but it fits any model."""

from __future__ import annotations

import numpy as np

from causalimpute.inference.datatree import values_from
from causalimpute.inference.nuts import run_nuts
from causalimpute.inference.pymc_model import build_pymc_model
from causalimpute.inference.sampler import Draws
from causalimpute.parallel import serial_blas, thread_count
from causalimpute.posterior import Settings
from causalimpute.spec import Spec


@serial_blas()
def sample_pymc_model(
    spec: Spec, settings: Settings, rng: np.random.Generator, label: str | None
) -> Draws:
    """Draws of all the model's parts, whose names carry their prefixes."""
    import nutpie

    compiled = nutpie.compile_pymc_model(build_pymc_model(spec))
    first_target = 0.9 if spec.design.groupings else 0.8
    draws, statistics = run_nuts(compiled, settings, rng, label, 500, first_target, thread_count())
    return values_from(spec, draws), statistics
