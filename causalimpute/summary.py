"""What the repr of a Model and the summary of its Results say."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.checks.overlap import extrapolation_note
from causalimpute.compliance.posterior import StrataPosterior
from causalimpute.compliance.routes import parameters_of, problems_of
from causalimpute.compliance.spec import StrataSpec
from causalimpute.design import Design
from causalimpute.design.censoring import FollowUp
from causalimpute.design.frames import describe_gaps
from causalimpute.design.propensity import Propensity
from causalimpute.display.report import Report
from causalimpute.effects.contrasts import effect_label
from causalimpute.effects.design_based import Assignment
from causalimpute.effects.sets import Sets
from causalimpute.effects.support import caveat
from causalimpute.estimate import UNSTABLE_MEAN, Estimate
from causalimpute.exceptions import CausalImputeError
from causalimpute.fitted import Fitted
from causalimpute.inference.convergence import diagnose
from causalimpute.outcome_model import OutcomeModel
from causalimpute.posterior import Posterior
from causalimpute.spec import Spec

# Imputed values (draws x units x missing arms) that a summary may draw, for each rho.
_MOST_IMPUTED = {True: 40_000_000, False: 12_000_000}  # by whether the errors are normal
_MOST_PREDICTED = 200_000_000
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


def _facts(design: Design, family: str) -> dict[str, str]:
    observed, missing = design.counts
    event = f" (event: {design.outcome_levels[1]})" if design.outcome_levels else ""
    if trials := design.weighting.trials:
        event = f", out of {trials}"
    arms = [f"{arm}: {size:,}" for arm, size in zip(design.arms, observed + missing)]
    if design.arms[0] != "control":
        arms[0] = arms[0].replace(f"{design.arms[0]}:", f"{design.arms[0]} (control):", 1)
    facts = {
        "Formula": design.formula or "none: your own PyMC model",
        "Outcome": design.outcome
        + event
        + (f", exposure {design.exposure}" if design.exposure else ""),
        "Treatment": design.treatment,
        "Units by arm": f"{'; '.join(arms)}; in all {design.size:,}",
        "Family": family,
    }
    for option, title in (("weights", "Units in a row"), ("sampling_weights", "Sampling weights")):
        if option in design.weighting.given:
            facts[title] = design.weighting.given[option]
    if design.outcome_scores:
        scores = (f"{label}: {score:g}" for label, score in design.outcome_scores.items())
        facts["Scores"] = "; ".join(scores)
    if follow_up := design.in_memory and design.in_memory.follow_up:
        facts |= _follow_up(design, follow_up)
    if design.propensity is not None:
        facts["Assignment"] = str(design.propensity)
    if design.groupings:
        groups = {grouping.name: len(grouping.levels) for grouping in design.groupings}
        facts["Groups"] = "; ".join(f"{name}: {count:,}" for name, count in groups.items())
    if design.dropped:
        gaps = describe_gaps(design.gaps, design.treatment)
        facts["Dropped"] = f"{design.dropped:,} rows, for missing {gaps}"
    if missing.any():
        rates = zip(design.arms, missing, missing / (observed + missing))
        lost = "; ".join(f"{arm}: {count:,} ({rate:.1%})" for arm, count, rate in rates)
        facts["Attrition"] = f"{lost}; imputed as missing at random"
    return facts


def _follow_up(design: Design, follow_up: FollowUp) -> dict[str, str]:
    rows, arms = design.rows, design.arms
    facts = {"Horizon": f"{design.horizon:.7g}; every estimand is of the time restricted to it"}
    events = follow_up.event & (follow_up.time <= follow_up.horizon)
    kinds = {"Events by then": events, "Censored before": follow_up.censored}
    for name, chosen in kinds.items():
        counts = np.bincount(rows.arm, rows.sizes * chosen, len(arms))
        facts[name] = "; ".join(f"{arm}: {count:,.0f}" for arm, count in zip(arms, counts))
    return facts


def _describe_family(spec: Spec) -> str:
    text = spec.family.name + (f", {spec.variance} variance" if spec.has_scale else "")
    terms = spec.design.scale_terms
    text = text if terms is None else f"{text}; log(sigma) ~ {terms.formula}"
    return f"{text}; {spec.description}" if isinstance(spec, StrataSpec) else text


def _coefficient_note(spec: Spec) -> str:
    if isinstance(spec, StrataSpec):
        return (
            f"Each stratum has its own regression. {_coefficient_note(spec.components['complier'])}"
            " The shares' are log odds: of always taking the treatment and, if not, of never."
        )
    design = spec.design
    scales = dict.fromkeys(r.part.scale for r in spec.regressions if r.part.scale != "outcome")
    scale = f" All this is on the {' and '.join(scales)} scale." if scales else ""
    if design.centered:
        return (
            f"Centred: Intercept is the mean under control and {design.treatment} the average "
            f"effect, over these units; slopes are as written.{scale}"
        )
    return f"Not centred: coefficients are as written, and none need be the average effect.{scale}"


def describe_model(spec: Spec) -> Report:
    notes = [_coefficient_note(spec)]
    if any(len(regression.coefficients.defaulted) for regression in spec.regressions):
        notes.append(
            "Default priors are scaled to the data and jointly normal; marginals are shown."
        )
    facts, table = _facts(spec.design, _describe_family(spec)), spec.prior_table().to_frame()
    pieces = spec.regressions[0].piece_labels
    if table.loc[pieces, "prior"].nunique() == 1:
        table = table.drop(pieces[1:]).rename({pieces[0]: f"steepness, {len(pieces)} pieces"})
    return Report("Potential-outcomes model", facts, {"Parameter": table}, notes)


def _fit_facts(model: OutcomeModel) -> dict[str, str]:
    model, family, sampler = parameters_of(model), model.family.name, "user"
    if isinstance(model, Posterior):
        family, sampler = _describe_family(model.spec), model.run.sampler
    run = f"{sampler}, {model.chains} chains of {model.size // model.chains:,} draws"
    plain = isinstance(model, Posterior) and model.design.received is None
    stated = _stated_priors(model.spec) if isinstance(model, Posterior) and plain else {}
    return _facts(model.design, family) | stated | {"Sampler": run}


def _stated_priors(spec: Spec) -> dict[str, str]:
    """Those on the effect, with their scale, since they count in every row."""
    design, texts = spec.design, [f"{e.label(spec.design)}: {e.prior}" for e in spec.effect_priors]
    replaced = [design.coefs[effect.coefficient] for effect in spec.effect_priors]
    for regression in spec.regressions:
        scale = "" if regression.part.scale == "outcome" else f" ({regression.part.scale})"
        named = zip(spec.coef_labels(regression), design.roles, regression.coefficients.priors)
        texts += [
            f"{name}: {prior}{scale}"
            for name, role, prior in named
            if role == "treatment"
            and prior.name not in ("Default", "Flat")
            and name not in replaced
        ]
    return {"Your priors": "; ".join(texts)} if texts else {}


def describe_results(results: Fitted) -> Report:
    model, tables, notes = results.outcome_model, {}, list[str]()
    try:
        tables[_effect_title(model)] = _rows(_headline(results.noting(notes), notes), 0.95)
        if model.design.received is not None:
            tables |= _compliers({"": results.noting(notes).cace()}, 0.95, notes)
    except CausalImputeError as error:  # showing a fit must not fail
        notes.append(str(error))
    notes.append("Ask for summary(), ate() or impute(rho).")
    return Report("Results", _fit_facts(model), tables, notes)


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
    if isinstance(model, Posterior | StrataPosterior):
        found = [_coefficient_note(model.spec), extrapolation_note(model.design)]
        found += problems_of(model)
    else:
        found = list(model.problems)
    facts = _fit_facts(model)
    title = "Bayesian imputation of potential outcomes"
    return Report(title, facts, tables, notes + [note for note in found if note])


def _population(results: Fitted, notes: list[str]) -> dict[str, Estimate]:
    """The rows that need no rho, with notes on what the population's rest on."""
    model, population = results.outcome_model, results.review.population
    design, everyone = model.design, Sets(model.design, by_arm=False)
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
        draws = _MOST_PREDICTED // (4 * len(design.rows.units.distinct()[0]) * len(design.arms))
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
    draws = _MOST_PREDICTED // (4 * len(design.rows.units.distinct()[0]))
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
