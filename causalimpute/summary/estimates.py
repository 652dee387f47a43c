"""The tables of effects and parameters in a summary, each held to a budget of work."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.checks.overlap import extrapolation_note
from causalimpute.compliance.routes import problems_of
from causalimpute.design.propensity import Propensity
from causalimpute.display.report import Report
from causalimpute.effects.contrasts import effect_label
from causalimpute.effects.design_based import Assignment
from causalimpute.effects.domains import Domains
from causalimpute.effects.support import caveat
from causalimpute.estimate import UNSTABLE_MEAN, Estimate
from causalimpute.exceptions import CausalImputeError
from causalimpute.fitted import Fitted
from causalimpute.inference.convergence import diagnose
from causalimpute.outcome_model import OutcomeModel
from causalimpute.posterior import Posterior
from causalimpute.summary.facts import coefficient_note, fit_facts

# Imputed values (draws x units x missing arms) that a summary may draw, for each rho.
_MOST_IMPUTED = {True: 40_000_000, False: 12_000_000}  # by whether the errors are normal
_MOST_PREDICTED = 50_000_000
_LEAST_DRAWS = 400
_MOST_PARAMETERS = 80
_LEVELS = (0.25, 0.5, 0.75)
_WHAT_TO_REPORT = (
    "Report the population rows: they rest on random assignment alone. The conditional row also "
    "needs the model to be right, and the finite-sample rows need rho too."
)

_IF_NOT_RANDOM = (
    "Report the population rows. They need every confounder to be among the covariates, which "
    "confounding_sensitivity() varies, and either the formula or the propensity model to be right. "
    "The conditional row needs the formula to be right, and the finite-sample rows need rho too."
)

type _Tables = dict[str, pd.DataFrame]


def describe_results(results: Fitted) -> Report:
    model, tables, notes = results.outcome_model, {}, list[str]()
    try:
        tables[_effect_title(model)] = _rows(_headline(results.noting(notes), notes), 0.95)
        if model.design.received is not None:
            tables |= _compliers({"": results.noting(notes).cace()}, 0.95, notes)
    except CausalImputeError as error:  # showing a fit must not fail
        notes.append(str(error))
    notes.append("Ask for summary(), ate() or impute(rho).")
    return Report("Results", fit_facts(model), tables, notes)


def _headline(results: Fitted, notes: list[str]) -> dict[str, Estimate]:
    """The ATE; without randomization also the ATT, and first any that alone is well supported."""
    design, effects = results.outcome_model.design, {"ATE": results.ate()}
    if isinstance(design.propensity, Propensity):
        effects["ATT"] = results.att()
        if caveat(design, "ATE") and caveat(design, "ATT") and not caveat(design, "ATC"):
            effects["ATC"] = results.atc()
    notes += dict.fromkeys(note for effect in effects.values() for note in effect.notes)
    order = sorted(effects, key=lambda name: bool(caveat(design, name)))
    return {f"Population {name}": effects[name] for name in order}


def _effect_title(model: OutcomeModel) -> str:
    title = effect_label(model.design)
    return title[0].upper() + title[1:]


def summarise(results: Fitted, rho: Any, prob: float) -> Report:
    model = results.outcome_model
    notes = [_IF_NOT_RANDOM if isinstance(model.design.propensity, Propensity) else _WHAT_TO_REPORT]
    results = results.noting(notes)
    tables = {_effect_title(model): _rows(_population(results, notes), prob)}
    if model.design.received is not None:
        tables |= _noncompliance(results, rho, prob, notes)
    if caveat(model.design, "ATE"):
        notes.append(
            "The arms' means and the QTEs are left out, being over all units as the ATE is."
        )
    else:
        tables |= _arms(results, prob)
    tables |= _finite_sample(results, rho, prob, notes)
    tables |= _parameters(model, prob, notes)
    notes += [UNSTABLE_MEAN] * any("median" in table for table in tables.values())
    if isinstance(model.joint, Posterior):
        notes.append(coefficient_note(model.joint.spec))
        notes += filter(None, [extrapolation_note(model.design)])
    title = "Bayesian imputation of potential outcomes"
    return Report(title, fit_facts(model), tables, notes + problems_of(model))


def _population(results: Fitted, notes: list[str]) -> dict[str, Estimate]:
    """The rows that need no rho, with notes on what the population's rest on."""
    model, population = results.outcome_model, results.review.population
    design, everyone = model.design, Domains(model.design, by_arm=False)
    rows = _headline(results, notes)
    found = population.means(everyone)
    notes += Assignment.of(design).describe()
    if design.weighting.sampling_weights is not None:
        notes.append(
            "Only the population rows use the sampling weights. The others and the parameters are "
            "about the sample, unweighted."
        )
    if not found.estimates:
        notes.append("This file kept no design-based estimate, so every row rests on the model.")

    draws = model.size
    if model.linear is None and (design.groupings or not isinstance(model, Posterior)):
        # These cost a prediction for every draw of every distinct unit.
        draws = model.affordable_draws(_MOST_PREDICTED // len(design.arms))
    if used := _within_budget(results, draws, "Conditional effects", 'ate("conditional")', notes):
        rows["Conditional ATE"] = used.ate("conditional")

    two_valued = model.family.binary or design.outcome_levels
    if two_valued or design.in_memory is None or caveat(design, "ATE"):
        return rows
    if (follow_up := design.rows.follow_up) is not None:
        with suppress(CausalImputeError):
            time = follow_up.well_followed(design.rows.arm, design.rows.sizes)
            until = "the horizon" if time == design.horizon else f"{time:.7g}"
            rows[f"Survival to {until}"] = results.survival(time).difference.sel(time=time)
    elif not _is_coarse(model):
        quantiles = population.quantiles(everyone)
        for level in _LEVELS:
            if quantiles.supported(level).all() and quantiles.at(level)[1].all():
                rows[f"Population QTE {level:.2f}"] = results.qte(level)
    return rows


def _is_coarse(model: OutcomeModel) -> bool:
    """Whether the outcome has few levels or is cut off at a horizon, so quantiles say little."""
    ranks = model.family.ranks
    return ranks is not None and (ranks.censored or not ranks.is_point.any())


def _noncompliance(results: Fitted, rho: Any, prob: float, notes: list[str]) -> _Tables:
    """The CACE on each rung that is quick at this size, and the strata's shares."""
    design, rows = results.outcome_model.design, {"": results.cace()}
    draws = results.outcome_model.affordable_draws(_MOST_PREDICTED)
    if (exclusion := results.compliance.model.spec.exclusion) and (
        used := _within_budget(results, draws, "Conditional CACEs", 'cace("conditional")', notes)
    ):
        rows["Conditional CACE"] = used.cace("conditional")
    if not results.impute(0).averages_skip_units:
        draws = _MOST_IMPUTED[False] // design.size
    if used := _within_budget(results, draws, "Finite-sample CACEs", "impute(rho).cace()", notes):
        for imputation in map(used.impute, [0, 1] if rho is None else [rho]):
            rows[f"CACE, {imputation.assumption}"] = imputation.cace()
    notes.append(
        "The ATE is the effect of being assigned. The CACE is that of taking the treatment, and "
        "also needs there to be no defiers" + ", and the exclusion restriction" * exclusion + "."
    )
    shares = results.strata().table(prob).rename_axis(None)
    return _compliers(rows, prob, notes) | {"Share of units": shares}


def _compliers(rows: dict[str, Estimate], prob: float, notes: list[str]) -> _Tables:
    notes += filter(None, dict.fromkeys(effect.note for effect in rows.values()))
    return {"For compliers": _rows({name or e.name: e for name, e in rows.items()}, prob)}


def _arms(results: Fitted, prob: float) -> _Tables:
    """Each arm's mean, and the lift unless a ratio of those means makes no sense."""
    rows = {"Mean": results.arm_means()}
    with suppress(CausalImputeError):
        rows["Lift (%)"] = 100 * results.lift()
    tables = {"Population": _rows(rows, prob)}
    if _is_coarse(results.outcome_model):
        with suppress(CausalImputeError):
            tables["Against a control"] = _rows({"Superiority": results.prob_superior()}, prob)
    return tables


def _within_budget(
    results: Fitted, draws: int, what: str, call: str, notes: list[str]
) -> Fitted | None:
    """The results with no more than `draws`, or None if that is too few. A note says which."""
    model = results.outcome_model
    if draws >= model.size:
        return results
    if draws < _LEAST_DRAWS:
        notes.append(f"{what} are left out at this size. For them, call {call}.")
        return None
    each = max(draws // model.chains, 1)
    notes.append(f"{what} use {each * model.chains:,} draws here; {call} uses all.")
    return results.thin(each).noting(notes)


def _finite_sample(results: Fitted, rho: Any, prob: float, notes: list[str]) -> _Tables:
    """Rows that impute every unit in every draw are held to a budget."""
    model, rhos = results.outcome_model, [0, 1] if rho is None else [rho]
    design, normal = model.design, model.linear is not None and model.linear.sigma is not None
    quick = results.impute(rhos[0]).averages_skip_units  # this refuses a bad rho, in any case
    quantiles = rho is not None and not model.family.binary and design.in_memory is not None
    budgeted: Fitted | None = results
    if not quick or quantiles:
        draws = _MOST_IMPUTED[normal] // (design.size * (len(design.arms) - 1))
        what, call = ("QTEs", "qte") if quick else ("effects", "ate")
        if design.source is None:  # saved from a Dask frame
            return {}
        budgeted = _within_budget(
            results, draws, f"Finite-sample {what}", f"impute(rho).{call}()", notes
        )
    if (averaged := results if quick else budgeted) is None:
        return {}
    imputations = [averaged.impute(rho) for rho in rhos]
    rows = {f"ATE, {imputation.assumption}": imputation.ate() for imputation in imputations}
    if quantiles and budgeted is not None:
        effects, assumption = budgeted.impute(rho).qte(_LEVELS), imputations[0].assumption
        rows |= {f"QTE {q:.2f}, {assumption}": effects.sel(q=q) for q in _LEVELS}
    return {"Finite sample": _rows(rows, prob)}


def _parameters(model: OutcomeModel, prob: float, notes: list[str]) -> _Tables:
    draws = model.parameter_draws
    if isinstance(model, Posterior) and (pieces := model.spec.regressions[0].piece_labels):
        draws = draws.drop(columns=pieces)
        notes.append(f"The shape's {len(pieces)} parameters are in idata. See distribution().")
    if (excess := draws.shape[1] - _MOST_PARAMETERS) > 0 and isinstance(model, Posterior):
        slopes = np.flatnonzero(np.tile(model.design.roles, len(model.spec.regressions)) == "slope")
        hidden = slopes[-excess:]
        draws = draws.iloc[:, np.delete(np.arange(draws.shape[1]), hidden)]
        notes.append(f"{len(hidden):,} more slopes are in params, bse and conf_int().")
    elif excess > 0:
        draws = draws.iloc[:, :_MOST_PARAMETERS]
        notes.append(f"{excess:,} more parameters are in idata.")
    table = Estimate(draws.to_numpy(), model.chains, "", {"": draws.columns}, null=None).table(prob)
    diagnostics = diagnose(draws.to_numpy(), model.chains)
    return {"Parameter": table.assign(**{n: c.to_numpy() for n, c in diagnostics.items()})}


def _rows(estimates: dict[str, Estimate], prob: float) -> pd.DataFrame:
    tables = []
    for name, estimate in estimates.items():
        table = estimate.table(prob)
        tables.append(
            table.set_axis([f"{name}: {arm}" for arm in table.index] if estimate.coords else [name])
        )
    table = pd.concat(tables)
    return table[sorted(table, key=lambda column: column not in ("median", "mean"))]
