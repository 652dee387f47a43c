"""What the repr of a Model and the summary of its Results say."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from causalimpute.checks.overlap import extrapolation_note
from causalimpute.design.frames import describe_gaps
from causalimpute.display.report import Report
from causalimpute.effects.contrasts import effect_label
from causalimpute.estimate import Estimate
from causalimpute.fitted import Fitted
from causalimpute.inference.convergence import diagnose, problems
from causalimpute.posterior import Posterior
from causalimpute.priors import Prior, support
from causalimpute.spec import Coefficients, Spec

# Imputed values (draws x units x missing arms) that a summary may draw, for each rho.
_MOST_IMPUTED = {True: 40_000_000, False: 6_000_000}  # by whether the family is Gaussian
_MOST_PREDICTED = 200_000_000
_LEAST_DRAWS = 400
_MOST_PARAMETERS = 80
_LEVELS = (0.25, 0.5, 0.75)

type _Tables = dict[str, pd.DataFrame]


def _facts(spec: Spec) -> dict[str, str]:
    design = spec.design
    observed, missing = design.counts
    event = f" (event: {design.outcome_levels[1]})" if design.outcome_levels else ""
    arms = [f"{arm}: {size:,}" for arm, size in zip(design.arms, observed + missing)]
    if design.arms[0] != "control":
        arms[0] = arms[0].replace(f"{design.arms[0]}:", f"{design.arms[0]} (control):", 1)
    scaled = any("sigma" in regression.scalars for regression in spec.regressions)
    facts = {
        "Formula": design.formula,
        "Outcome": design.outcome
        + event
        + (f", exposure {design.exposure}" if design.exposure else ""),
        "Treatment": design.treatment,
        "Units by arm": f"{'; '.join(arms)}; in all {design.size:,}",
        "Family": spec.family.name + (f", {spec.variance} variance" if scaled else ""),
    }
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


def _coefficient_note(spec: Spec) -> str:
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
    rows: list[tuple[str, str]] = []
    for regression in spec.regressions:
        rows += zip(spec.coef_labels(regression), _coefficient_priors(regression.coefficients))
        for name, scalars in regression.scalars.items():
            for label, prior in zip(spec.labelled(regression, scalars.labels), scalars.priors):
                cut = f", above {scalars.lower:g}" if support(prior)[0] < scalars.lower else ""
                rows.append((label, "LKJ(eta=2)" if name.endswith("_vine") else f"{prior}{cut}"))
    notes = [_coefficient_note(spec)]
    if any(len(regression.coefficients.defaulted) for regression in spec.regressions):
        notes.append(
            "Default priors are scaled to the data and jointly normal; marginals are shown."
        )
    table = pd.DataFrame(rows, columns=["", "prior"]).set_index("")
    return Report("Potential-outcomes model", _facts(spec), {"Parameter": table}, notes)


def _coefficient_priors(coefficients: Coefficients) -> list[str]:
    root = coefficients.scaled_root
    sds = np.linalg.norm(solve_triangular(root, np.eye(len(root))), axis=1)
    return [
        f"{Prior('Normal', mu=float(mean) + 0.0, sigma=float(sd))}, default"
        if prior.name == "Default"
        else str(prior)
        for prior, mean, sd in zip(coefficients.priors, coefficients.mean, sds)
    ]


def describe_results(posterior: Posterior) -> Report:
    settings = posterior.run.settings
    run = f"{posterior.run.sampler}, {settings.chains} chains of {settings.draws:,} draws"
    notes = ["Ask for summary(), ate() or impute(rho)."]
    return Report("Results", _facts(posterior.spec) | {"Sampler": run}, notes=notes)


def summarise(results: Fitted, posterior: Posterior, rho: Any) -> Report:
    spec, design, settings = posterior.spec, posterior.design, posterior.run.settings
    facts = describe_results(posterior).facts
    notes = [_coefficient_note(spec)]

    tables = _average_effects(results, posterior, notes)
    tables |= _finite_sample(results, posterior, [0, 1] if rho is None else [rho], notes)

    draws = posterior.parameter_draws
    if draws.shape[1] > _MOST_PARAMETERS:
        slopes = np.flatnonzero(np.tile(design.roles, len(spec.regressions)) == "slope")
        hidden = slopes[max(len(slopes) - draws.shape[1] + _MOST_PARAMETERS, 0) :]
        draws = draws.iloc[:, np.delete(np.arange(draws.shape[1]), hidden)]
        notes.append(f"{len(hidden):,} more slopes are in params, bse and conf_int().")
    table = Estimate(draws.to_numpy(), settings.chains, "", {"": draws.columns}, null=None).table()
    diagnostics = diagnose(draws.to_numpy(), settings.chains)
    tables["Parameter"] = table.assign(
        **{n: column.to_numpy() for n, column in diagnostics.items()}
    )
    notes += [note for note in (extrapolation_note(design), *problems(posterior)) if note]
    return Report("Bayesian imputation of potential outcomes", facts, tables, notes)


def _within_budget(
    results: Fitted, posterior: Posterior, draws: int, what: str, call: str, notes: list[str]
) -> Fitted | None:
    """The results with no more than `draws`, or None if that is too few. A note says which."""
    if draws >= posterior.size:
        return results
    if draws < _LEAST_DRAWS:
        notes.append(f"{what} are left out at this size. For them, call {call}.")
        return None
    each = max(draws // posterior.chains, 1)
    notes.append(f"{what} use {each * posterior.chains:,} draws here; {call} uses all.")
    return results.thin(each)


def _average_effects(results: Fitted, posterior: Posterior, notes: list[str]) -> _Tables:
    """Through a nonlinear link they cost a prediction for every draw of every distinct unit."""
    design, family, draws = posterior.design, posterior.spec.family, posterior.size
    if not family.additive:
        per_draw = len(design.rows.units.distinct()[0]) * len(design.arms) * len(family.parts)
        draws = _MOST_PREDICTED // (per_draw * (4 if design.groupings else 1))
    used = _within_budget(results, posterior, draws, "Average effects", "ate()", notes)
    if used is None:
        return {}
    averages = {"Population ATE": used.ate(), "Conditional ATE": used.ate("conditional")}
    title = effect_label(design)
    return {title[0].upper() + title[1:]: _rows(averages)}


def _finite_sample(
    results: Fitted, posterior: Posterior, rhos: list[Any], notes: list[str]
) -> _Tables:
    """A Gaussian ATE costs nothing per row. All else imputes every unit in every draw."""
    design, family = posterior.design, posterior.spec.family
    imputations = [results.impute(rho) for rho in rhos]
    draws = _MOST_IMPUTED[family.linear] // (design.size * (len(design.arms) - 1))
    quantiles = not family.binary and design.in_memory is not None
    if not family.linear:
        used = _within_budget(
            results, posterior, draws, "Finite-sample effects", "impute(rho).ate()", notes
        )
        if used is None:
            return {}
        imputations = [used.impute(rho) for rho in rhos]
    elif quantiles and draws < posterior.size:
        quantiles = False
        notes.append(
            "QTEs are left out at this size. For them, call impute(rho).qte([0.25, 0.5, 0.75])."
        )
    rows = {f"ATE, {imputation.assumption}": imputation.ate() for imputation in imputations}
    if quantiles:
        estimates = [imputation.qte(_LEVELS) for imputation in imputations]
        for q, (imputation, estimate) in itertools.product(_LEVELS, zip(imputations, estimates)):
            rows[f"QTE {q:.2f}, {imputation.assumption}"] = estimate.sel(q=q)
    notes.append("Finite-sample rows depend on rho, which the data cannot tell.")
    return {"Finite sample": _rows(rows)}


def _rows(estimates: dict[str, Estimate]) -> pd.DataFrame:
    tables = []
    for name, estimate in estimates.items():
        table = estimate.table()
        tables.append(
            table.set_axis([f"{name}: {arm}" for arm in table.index] if estimate.coords else [name])
        )
    return pd.concat(tables)
