"""What a fit says of how precise another experiment like it would be."""

import numpy as np

from causalimpute.effects.design_based import Assignment
from causalimpute.effects.domains import Domains
from causalimpute.effects.population import Population
from causalimpute.exceptions import CausalImputeError
from causalimpute.planning import Noise


def measured_noise(population: Population, arm: int) -> Noise:
    """The design-based variance, as a multiple of that of a plain difference in means.

    That multiple holds what covariates and blocks gain, and what clusters and attrition lose. It
    owes nothing to the priors.
    """
    design, pair = population.design, [0, arm]
    found = population.means(Domains(design, by_arm=False))
    if not found.estimates or found.share[0, pair].min() < 0.5:
        raise CausalImputeError(
            "This fit has too few units, clusters or events to show how noisy the next experiment "
            "would be. State that yourself, with the sd= or baseline= of ci.plan()."
        )
    estimates, observed = found.estimates[0], design.counts[0, pair]
    factors = design.factors[pair]
    variances = np.sum(factors[:, 1:, -1] ** 2, axis=1) / (observed - 1)
    plain = np.sum(variances / design.counts.sum(axis=0)[pair])
    sampled = Assignment.of(design).sampled
    sds = None if population.model.family.binary else np.sqrt(variances)
    return Noise(
        baseline=float(estimates.mean[0, 0]),
        sds=None if sds is None else (float(sds[0]), float(sds[1])),
        design_effect=float(estimates.effect_variance[0, arm - 1] / plain),
        cluster_size=design.size / sampled[0].count if sampled else 1,
    )
