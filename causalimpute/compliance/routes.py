"""The few steps at which a model with noncompliance takes another route than an ordinary one.

They are not methods, since `Spec` and `Posterior` lie below the samplers and cannot call them.
"""

from typing import Any

from causalimpute.arrays import Array
from causalimpute.compliance.posterior import StrataPosterior
from causalimpute.compliance.pymc_model import build_strata_model
from causalimpute.compliance.sampling import sample_strata
from causalimpute.compliance.spec import StrataSpec
from causalimpute.inference.convergence import problems
from causalimpute.inference.densities import total_log_likelihood
from causalimpute.inference.pymc_model import build_pymc_model
from causalimpute.inference.sampling import sample
from causalimpute.outcome_model import OutcomeModel
from causalimpute.posterior import Posterior, Run, Settings
from causalimpute.spec import Spec

type Fit = Posterior | StrataPosterior


def pymc_model_of(spec: Spec) -> Any:
    return build_strata_model(spec) if isinstance(spec, StrataSpec) else build_pymc_model(spec)


def run_of(spec: Spec, settings: Settings, progressbar: bool) -> Run:
    if isinstance(spec, StrataSpec):
        return sample_strata(spec, settings, progressbar)
    return sample(spec, settings, progressbar)


def fit_of(spec: Spec, run: Run) -> Fit:
    return StrataPosterior(spec, run) if isinstance(spec, StrataSpec) else Posterior(spec, run)


def ordinary_parts(fit: Fit) -> list[Posterior]:
    return list(fit.components.values()) if isinstance(fit, StrataPosterior) else [fit]


def problems_of(model: OutcomeModel) -> list[str]:
    return problems(model) if isinstance(model, Posterior) else model.problems


def log_likelihood_of(fit: Fit) -> Array:
    return fit.log_likelihood() if isinstance(fit, StrataPosterior) else total_log_likelihood(fit)
