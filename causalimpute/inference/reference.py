"""The fit without the user's knowledge of the effect, and that knowledge by itself."""

from dataclasses import replace

import numpy as np
from scipy.linalg import solve_triangular

from causalimpute import priors
from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.effects.evidence import Evidence, Statement, Tilt
from causalimpute.inference.sampling import sample
from causalimpute.outcome_model import OutcomeModel
from causalimpute.posterior import Posterior
from causalimpute.spec import Coefficients
from causalimpute.spec.resolution import DEFAULT

SAVED_REFERENCE = "reference_"  # the prefix of its draws in a file that has no rows to refit


def find_evidence(model: OutcomeModel) -> Evidence:
    if not isinstance(model, Posterior):
        return Evidence(model, log_priors=model.log_prior_terms())
    if model.run.sampler == "user":  # only the draws can show what was added in PyMC
        return Evidence(_reference(model), by_comparison=True)
    stated = [_stated(model.design, r.coefficients) for r in model.spec.regressions]
    effects = model.spec.effect_priors
    stated[0] = [j for j in stated[0] if j not in [effect.coefficient for effect in effects]]
    if not any(stated) and not effects:
        return Evidence(model)
    reference = _reference(model)
    draws = np.hsplit(reference.coefficient_draws.to_numpy(), len(stated))
    statements = [
        statement
        for regression, chosen, beta in zip(model.spec.regressions, stated, draws)
        for statement in _statements(regression.coefficients, chosen, beta)
    ]
    return Evidence(reference, tuple(statements), effects=effects)


def _stated(design: Design, coefficients: Coefficients) -> list[int]:
    """The coefficients that move an arm's mean, and have a prior that says more than ours."""
    moves = np.array(design.roles) != "slope"
    if not design.centered:
        moves |= np.ptp(design.maps, axis=0).any(axis=0)
    return [
        j
        for j, prior in enumerate(coefficients.priors)
        if moves[j]
        and prior.name != "Flat"
        and (prior.name != "Default" or prior.params.get("width", 1) < 1)
    ]


def _statements(coefficients: Coefficients, chosen: list[int], beta: Array) -> list[Statement]:
    found, narrowed = [], []
    for j in chosen:
        prior = coefficients.priors[j]
        if prior.name == "Default":
            narrowed.append(j)
        elif prior.name == "Normal":
            mu, sigma = priors.normal_parameters(prior)
            found.append(Statement((beta[:, j] - mu) / sigma, Tilt(1.0, 0.0)))
        else:
            found.append(Statement(beta[:, j], prior))
    if narrowed:  # their prior is joint, so it is stated for uncorrelated combinations
        spread = solve_triangular(coefficients.scaled_root, np.eye(beta.shape[1]))[narrowed]
        root = np.linalg.cholesky(spread @ spread.T)
        standard = solve_triangular(root, (beta - coefficients.mean)[:, narrowed].T, lower=True)
        found += [Statement(draws, Tilt(1.0, 0.0)) for draws in standard]
    return found


def _reference(posterior: Posterior) -> Posterior:
    """The same model with default priors on its coefficients. Scenarios of one fit share it."""
    defaults = (DEFAULT,) * len(posterior.design.coefs)
    regressions = tuple(
        replace(r, coefficients=replace(r.coefficients, priors=defaults))
        for r in posterior.spec.regressions
    )
    spec = replace(posterior.spec, regressions=regressions, effect_priors=())
    settings = replace(posterior.run.settings, sampler="auto")
    values = posterior.run.values
    if saved := [name for name in values if name.startswith(SAVED_REFERENCE)]:
        values = {name.removeprefix(SAVED_REFERENCE): values[name] for name in saved}
        return Posterior(spec, replace(posterior.run, values=values))
    key = "reference", settings, *(s.priors for r in regressions for s in r.scalars.values())
    if key not in spec.design.cache:
        spec.design.cache[key] = sample(spec, settings, progressbar=True)
    return Posterior(spec, spec.design.cache[key])
