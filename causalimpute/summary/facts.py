"""What a report says of the design, the model and its priors, before any estimate."""

import numpy as np

from causalimpute.compliance.spec import StrataSpec
from causalimpute.design import Design
from causalimpute.design.censoring import FollowUp
from causalimpute.design.frames import describe_gaps
from causalimpute.display.report import Report
from causalimpute.outcome_model import OutcomeModel
from causalimpute.posterior import Posterior
from causalimpute.spec import Spec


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


def coefficient_note(spec: Spec) -> str:
    if isinstance(spec, StrataSpec):
        return (
            f"Each stratum has its own regression. {coefficient_note(spec.components['complier'])}"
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
    notes = [coefficient_note(spec)]
    if any(len(regression.coefficients.defaulted) for regression in spec.regressions):
        notes.append(
            "Default priors are scaled to the data and jointly normal; marginals are shown."
        )
    facts, table = _facts(spec.design, _describe_family(spec)), spec.prior_table().to_frame()
    pieces = spec.regressions[0].piece_labels
    if table.loc[pieces, "prior"].nunique() == 1:
        table = table.drop(pieces[1:]).rename({pieces[0]: f"steepness, {len(pieces)} pieces"})
    return Report("Potential-outcomes model", facts, {"Parameter": table}, notes)


def fit_facts(model: OutcomeModel) -> dict[str, str]:
    model, family, sampler, stated = model.joint, model.family.name, "user", {}
    if isinstance(model, Posterior):
        family, sampler = _describe_family(model.spec), model.run.sampler
        stated = _stated_priors(model.spec) if model.design.received is None else {}
    run = f"{sampler}, {model.chains} chains of {model.size // model.chains:,} draws"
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
