"""The GLM sampler: a regression's posterior in NumPy, with nothing to compile.

Hamiltonian Monte Carlo draws from the log posterior, in which a polynomial may stand for most of
the rows. Such draws are kept only if the exact density then shows its error to be negligible.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from causalimpute.arrays import Array
from causalimpute.effects.expansion import draws_to_check, negligible_error
from causalimpute.inference.glm.density import Density, Term
from causalimpute.inference.glm.hamiltonian import sample_chains
from causalimpute.inference.glm.laplace import laplace
from causalimpute.inference.glm.polynomial import Polynomial, expand
from causalimpute.inference.sampler import Declined, Draws, Sampler, beyond_kernel
from causalimpute.parallel import serial_blas
from causalimpute.posterior import Settings
from causalimpute.spec import Regression

# The bound on the sum of the units' errors in each attempt, in tolerances. They largely cancel,
# so the first is generous. The last keeps every row exact.
_SLACKS = (6.0, 0.2, 0.0)


def _obstacle(regression: Regression) -> str | None:
    if reason := beyond_kernel(regression):
        return reason
    if regression.part.likelihood.conjugate:
        return "its likelihood is Gaussian"
    return "it has multilevel terms" if regression.groupings else None


@serial_blas()
@np.errstate(all="ignore")  # a path that overflows is rejected
def _draw(
    regression: Regression, settings: Settings, rng: np.random.Generator, label: str | None
) -> Draws:
    try:
        return _sample(Density(regression), settings.draws * settings.chains, rng, label)
    except np.linalg.LinAlgError:
        raise Declined("its posterior is too narrow or too wide to be whitened") from None


def _sample(density: Density, size: int, rng: np.random.Generator, label: str | None) -> Draws:
    centre, spread = laplace(density)
    steps = 1e-3 * np.linalg.norm(spread, axis=0)
    # An error of SD `e` in the log density moves no posterior mean by more than `e` posterior SDs.
    tolerance = negligible_error(size)
    for slack in _SLACKS:
        allowed = slack * tolerance / density.regression.counts.sum()
        terms = expand(density, centre, spread, allowed, size) if slack else density.blocks
        exact = not any(isinstance(term, Polynomial) for term in terms)
        if not exact:  # a few draws from the normal approximation can save a wasted run
            z = rng.standard_normal((200, density.size))
            trial = density.point(centre + z @ spread), -np.sum(z**2, axis=1)
            if not expansion_error(density, terms, *trial, checks=8) <= tolerance:
                continue
        target = partial(density.evaluate, terms, steps)
        position, height, acceptance, mixed = sample_chains(
            target, centre, spread, size, rng, label
        )
        point = density.point(position)
        if exact or expansion_error(density, terms, point, height, checks=24) <= tolerance:
            break
    if not mixed:
        raise Declined("its posterior is too far from normal")
    values = {name: point[:size, places] for name, places in density.places.items()}
    return values, {"diverging": np.zeros(size, bool), "acceptance_rate": acceptance[:size]}


def expansion_error(
    density: Density, terms: Sequence[Term], point: Array, height: Array, checks: int
) -> float:
    """The SD of the terms' error over these draws, whose log density is `height`."""
    chosen, weights = draws_to_check(-height, checks)
    exact, expanded = (density.log_likelihood(t, point[chosen])[0] for t in (density.blocks, terms))
    return float(np.sqrt(np.cov(expanded - exact, aweights=weights, ddof=0)))


GLM = Sampler("glm", _obstacle, _draw)
