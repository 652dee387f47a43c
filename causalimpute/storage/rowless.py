"""What the file of a Dask fit keeps in place of rows, so that it still gives average effects."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.effects.design_based import MeanEstimates
from causalimpute.effects.design_based.estimator import ESTIMATES
from causalimpute.effects.domains import Domains
from causalimpute.effects.expected import expected_means
from causalimpute.effects.partitioned import saved_name
from causalimpute.effects.population import Population
from causalimpute.inference.reference import SAVED_REFERENCE, find_evidence
from causalimpute.outcome_model import require
from causalimpute.posterior import Posterior
from causalimpute.storage.container import Arrays, Json


def write(posterior: Posterior, arrays: Arrays) -> tuple[Posterior, Json]:
    """The posterior with the draws that only rows could give, and the design-based estimates."""
    design = posterior.design
    if design.in_memory is not None:
        return posterior, []
    population = Population(posterior, partial(find_evidence, posterior))
    found = [
        own for by_arm in (False, True) for own in population.estimate(Domains(design, by_arm))[0]
    ]
    entries = [
        [
            target,
            {
                name: arrays.put(f"design_based{i}_{name}", np.atleast_1d(values))
                for name, values in vars(estimates).items()
                if values is not None
            },
        ]
        for i, (target, estimates) in enumerate(zip([None, *range(len(design.arms))], found))
    ]
    if posterior.family.linear:  # its means and its refits come from the R factors
        return posterior, entries
    values = posterior.run.values | _means(population, posterior)
    if (reference := require(Posterior, population.evidence.reference, "save")) is not posterior:
        theirs = reference.run.values | _means(population, reference)
        values |= {SAVED_REFERENCE + name: draws for name, draws in theirs.items()}
    return replace(posterior, run=replace(posterior.run, values=values)), entries


def _means(population: Population, model: Posterior) -> dict[str, Array]:
    if model.linear is not None:
        return {}
    means = {}
    for domains in (Domains(model.design, False), Domains(model.design, True)):
        means[saved_name(False, domains.by_arm)] = expected_means(model, domains, False)
        means[saved_name(True, domains.by_arm)] = population.modelled(model, domains)
    return means


def read(entries: Json, design: Design, arrays: Arrays) -> None:
    """Put the design-based estimates where the design would have kept them."""
    for target, entry in entries:
        found: dict[str, Any] = {name: arrays[stored] for name, stored in entry.items()}
        scalars = {name: found[name].item() for name in ("lin", "imbalance")}
        design.cache[ESTIMATES, target] = MeanEstimates(**found | scalars)
