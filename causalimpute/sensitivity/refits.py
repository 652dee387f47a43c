"""Refit a model under many sets of priors, here or on an executor."""

from collections.abc import Generator, Mapping
from concurrent.futures import Executor, Future, as_completed
from dataclasses import replace
from typing import Any

from causalimpute.compliance.routes import Fit, fit_of, run_of
from causalimpute.exceptions import CausalImputeError
from causalimpute.inference.approximation import refuse_improper
from causalimpute.inference.sampling import MAX_DRAWN_VALUES, portable
from causalimpute.outcome_model import OutcomeModel, require
from causalimpute.posterior import Posterior, Run, Settings
from causalimpute.spec import PriorsArgument, Spec


def own_priors(model: OutcomeModel, call: str) -> Posterior:
    """`model`, if the priors that we know of are all the priors that it has."""
    instead = "Refit it in PyMC with other priors, or power-scale it with arviz.psense_summary."
    posterior = require(Posterior, model.joint, call, instead)
    if posterior.changed_model:
        raise CausalImputeError(
            f"{call} would answer for the model as ci.Model built it, and these draws come from "
            f"one that you added to, as with a pm.Potential. {instead}"
        )
    return posterior


def refit(spec: Spec, settings: Settings) -> Run:
    """The work that an executor is sent. Its spec holds rows only if the sampler needs them."""
    for regression in spec.regressions:
        refuse_improper(regression)
    return run_of(spec, settings, progressbar=False)


def refits(
    fitted: Posterior, scenarios: Mapping[Any, PriorsArgument], executor: Executor | None
) -> Generator[tuple[Any, Fit | Exception]]:
    """Each scenario's posterior, or what went wrong with it, as they finish."""
    if executor is not None and not isinstance(executor, Executor):
        raise CausalImputeError(
            "executor must be a concurrent.futures executor, such as ProcessPoolExecutor() or "
            f"Dask's client.get_executor(); got {type(executor).__name__}."
        )
    size = sum(values.size for values in fitted.run.values.values())
    if len(scenarios) * size > MAX_DRAWN_VALUES:
        raise CausalImputeError(
            f"{len(scenarios):,} scenarios of {size:,} drawn values each is past the limit of "
            f"{MAX_DRAWN_VALUES:,}. Ask for fewer scenarios, or for fewer draws with thin()."
        )
    # The fit's own seed, so that scenarios differ by their priors and little by chance. "auto"
    # is a fast sampler wherever that can be used, and a new prior may rule it out.
    settings = fitted.run.settings
    if settings.sampler in ("direct", "glm", "probit"):
        settings = replace(settings, sampler="auto")

    pending: dict[Future[Run], tuple[Any, Spec]] = {}
    try:
        for name, priors in scenarios.items():
            try:
                spec = fitted.spec.with_priors(priors)
                if executor is None:
                    yield name, fit_of(spec, refit(spec, settings))
                else:
                    sent = spec if spec.design.received else portable(spec, settings)
                    pending[executor.submit(refit, sent, settings)] = name, spec
            except Exception as error:
                yield name, error
        for future in as_completed(pending):
            name, spec = pending[future]
            try:
                yield name, fit_of(spec, future.result())
            except Exception as error:
                yield name, error
    finally:  # after Ctrl-C, leave nothing queued on the caller's executor
        for future in pending:
            future.cancel()
