"""The way in, which imports PyMC only when it is called."""

from typing import Any

from causalimpute.arrays import Seed, as_seed
from causalimpute.exceptions import ConvergenceWarning, warn
from causalimpute.results import Results


def from_pymc(
    model: Any,
    idata: Any,
    *,
    treatment: str,
    outcome: str | None = None,
    data: Any = None,
    random_seed: Seed = 0,
) -> Results:
    """Effects, imputation and checks from any PyMC model and its draws. Neither is changed.

    Parameters
    ----------
    model
        A ``pm.Model`` with one observed outcome for each unit, whose distribution has a log CDF.
    idata
        Its posterior, as ``pm.sample`` gives it.
    treatment
        The name of the ``pm.Data`` that holds each unit's arm: 0 for control, then 1, 2 and so
        on. Everything that depends on the arm must be computed from it within the model.
    outcome
        The name of the observed variable, if the model has several.
    data
        A frame with a row for each unit, in the model's order, for its index and for ``by=``.
    random_seed
        Fixes the imputations and population effects.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     treat = pm.Data("treat", nsw["treat"])
    ...     chance = pm.Beta("chance", 1, 1, shape=2)
    ...     employed = pm.Bernoulli("employed", chance[treat], observed=nsw["re78"] > 0)
    ...     idata = pm.sample(chains=4, random_seed=1, progressbar=False)  # doctest: +SKIP
    >>> ci.from_pymc(model, idata, treatment="treat", data=nsw).ate(by="married")  # doctest: +SKIP
    """
    from causalimpute.user_model.reading import read_model

    outcome_model = read_model(model, idata, treatment, outcome, data, as_seed(random_seed))
    for problem in outcome_model.problems:
        warn(problem, ConvergenceWarning)
    return Results(outcome_model)
