"""Draws of every parameter from the priors alone."""

from causalimpute.arrays import Stream, generator
from causalimpute.exceptions import CausalImputeError, listing
from causalimpute.inference.datatree import flattened
from causalimpute.inference.effect_priors import with_drawn_effects
from causalimpute.inference.pymc_model import build_prior_model
from causalimpute.inference.sampling import check_size
from causalimpute.inference.variables import kept_variables, vectors
from causalimpute.parallel import pytensor_lock
from causalimpute.posterior import Posterior, Run, Settings
from causalimpute.spec import Spec


def draw_prior(spec: Spec, draws: int, seed: int) -> Posterior:
    """One chain of independent draws, in the form that all predictions work from."""
    import pymc as pm

    settings, improper = Settings(draws, 1, seed), []
    for regression in spec.regressions:
        check_size(regression, settings)
        for vector in vectors(regression).values():
            named = zip(spec.labelled(regression, vector.labels), vector.priors)
            improper += [label for label, prior in named if not prior.proper]
    if improper:
        raise CausalImputeError(
            f"The priors of {listing(improper, 4)} are improper, so they predict nothing. Use the "
            "default priors, or proper ones of your own."
        )
    model, names = build_prior_model(spec), kept_variables(spec)
    rng = generator(seed, Stream.SAMPLER)
    try:
        with pytensor_lock:
            drawn = pm.draw([model[n] for n in names], draws, rng, mode="FAST_COMPILE")
    except pm.exceptions.TruncationError:
        raise CausalImputeError(
            "A prior on a scale lies almost wholly below the scale's lower bound, which leaves too "
            "little to draw from. Move it above that bound."
        ) from None
    values = flattened(spec, dict(zip(names, drawn)))
    prior = Posterior(spec, Run(values, {}, "prior", settings))
    return with_drawn_effects(prior, rng) if spec.indirect_priors else prior
