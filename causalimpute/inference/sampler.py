"""What a sampler is to `sampling.py`: it says what stops it from fitting, and it draws."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from causalimpute.arrays import Array
from causalimpute.exceptions import CausalImputeError
from causalimpute.parallel import serial_blas
from causalimpute.posterior import Settings
from causalimpute.spec import Regression
from causalimpute.spec.terms import Constant, FixedEffects, GroupEffects, Offset

# The parameters by their names without the part's prefix, and the sampler's statistics, which
# include "diverging". The first axis of each is the chains, end to end.
type Draws = tuple[dict[str, Array], dict[str, Array]]


class Declined(Exception):
    """Raised, with the reason, by a sampler that tried a regression and would not be accurate."""


@dataclass(frozen=True)
class Sampler:
    """A quick route to the posterior that the PyMC model defines, for one part of the model."""

    name: str
    obstacle: Callable[[Regression], str | None]  # why it cannot do this regression, if it cannot
    draw: Callable[[Regression, Settings, np.random.Generator, str | None], Draws]  # bar's label


def cannot_fit(name: str, reason: object) -> CausalImputeError:
    """For a sampler that the user chose."""
    return CausalImputeError(
        f'The {name} sampler cannot fit this model: {reason}. Use sampler="auto" or "nuts".'
    )


def metropolis_statistics(acceptance: Array) -> dict[str, Array]:
    """Those of a sampler that has no divergences to report."""
    return {"diverging": np.zeros(len(acceptance), bool), "acceptance_rate": acceptance}


@contextmanager
def hamiltonian_numerics() -> Iterator[None]:
    """Around the NumPy samplers, in which a path that overflows is simply rejected."""
    try:
        with serial_blas(), np.errstate(all="ignore"):
            yield
    except np.linalg.LinAlgError:
        raise Declined("its posterior is too narrow or too wide to be whitened") from None


def beyond_kernel(regression: Regression) -> str | None:
    """What rules out every sampler that works from `Likelihood.log_kernel` and the cells."""
    if not regression.part.likelihood.has_kernel:
        return "its family is known only as a PyMC distribution"
    for predictor in regression.predictors[1:]:
        if not all(isinstance(term, Constant) for term in predictor.terms):
            return f"{predictor.parameter} has a regression of its own"
    known = FixedEffects | GroupEffects | Offset
    if not all(isinstance(term, known) for term in regression.predictors[0].terms):
        return "the formula has a term that it does not know"
    return None
