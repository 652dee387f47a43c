"""The change to a model that is likeliest to mend a misfit, in words."""

from collections import defaultdict

import numpy as np
from scipy import special

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.design.names import quoted
from causalimpute.design.propensity import Propensity
from causalimpute.design.r_factors import r_factor
from causalimpute.effects.design_based.assignment import Assignment, varying_effects
from causalimpute.effects.domains import Domains
from causalimpute.families import FAMILIES
from causalimpute.outcome_model import OutcomeModel

_SIGNIFICANT = 0.001


def remedy(model: OutcomeModel, domains: Domains, off_centre: bool) -> str:
    design = model.design
    if not design.formula:
        return "Check the PyMC model's likelihood, and whether it lets the effect vary."
    treatment, assignment = quoted(design.treatment), Assignment.of(design)
    by = (
        None
        if domains.labels is None or domains.labels.name is None
        else quoted(str(domains.labels.name))
    )
    if domains.labels is not None and off_centre and not is_crossed(domains):
        return f"Let the effect differ between the subgroups, with {treatment} * C({by or '...'})."
    if off_centre and (omitted := _omitted_confounders(design)):
        return f"The formula must allow for what decided assignment: add {omitted}."
    if assignment.sites is not None and assignment.sites.name not in varying_effects(design):
        sites = assignment.sites
        if sites.count < design.size / 3 and _effect_varies(design, sites.codes) < _SIGNIFICANT:
            return f"Let the effect vary by site, with (1 + {treatment} | {sites.name})."
    found = {f"C({g.name})": _effect_varies(design, g.codes) for g in assignment.strata}
    found |= _missing_interactions(design)
    if found and min(found.values()) < _SIGNIFICANT:
        return f"Let the effect vary, with {treatment} * {min(found, key=found.__getitem__)}."
    if assignment.clusters is not None and off_centre and model.linear is not None:
        name = assignment.clusters.name
        return f"The effect may vary with the size of a {name}: add that as {treatment} * size."
    if design.exposure is not None and off_centre:
        return (
            f"The effect may vary with the exposure: add {treatment} * np.log({design.exposure})."
        )
    if model.linear is not None and not off_centre and (by or len(design.origin) > 1):
        return f'Let the spread vary, with sigma="{by or "..."}", or try another family.'
    if design.propensity is not None and off_centre and not design.surfaces:
        return f"Let the surface bend, with {treatment} * flex(...)."
    return other_families(model)


def _omitted_confounders(design: Design) -> str:
    """What the chances of assignment depend on, and the formula's terms do not."""
    if not isinstance(design.propensity, Propensity):
        return "" if design.propensity is None else "the columns that set the chances"
    used = np.hstack([*design.maps, *(surface.matrix for surface in design.surfaces)]).any(axis=1)
    return " + ".join(dict.fromkeys(term for j, _, term in design.other_names if not used[j]))


def other_families(model: OutcomeModel) -> str:
    """The families that can take the outcome, those that suit it most closely first."""
    if not model.design.formula or model.design.in_memory is None:
        return ""
    if model.family.ranks is not None:  # no family takes more shapes
        treatment = quoted(model.design.treatment)
        advice = (
            f'Try more terms in the formula, crossed with {treatment}, and no variance="pooled".'
        )
        unless = " But if censoring depends on the covariates, the model may be the better answer."
        return advice + unless * model.family.ranks.censored
    y = model.design.rows.y[~np.isnan(model.design.rows.y)]
    others = [
        f'"{name}"'
        for name, family in FAMILIES.items()
        if name != model.family.name and family.in_support(y).all()
    ]
    design = model.design
    if not design.outcome_levels and design.exposure is None and design.received is None:
        others = ['"semiparametric" (which learns the shape)', *others[:2]]
    return f"Try family={' or '.join(others[:3])}, or more terms in the formula."


def is_crossed(domains: Domains) -> bool:
    """Whether the formula lets the effect vary with a column that tells the subgroups apart."""
    if domains.partially_pooled:
        return True
    design = domains.design
    factors = Domains(design, False, domains.subgroups).factors()
    crossed = np.ptp(design.maps[:, 1:], axis=0).any(axis=1)
    within = np.sum(factors[:, 1:-1, 1:-1] ** 2, axis=(0, 1))
    return bool((within < 0.5 * np.sum(design.whole[1:, 1:] ** 2, axis=0))[crossed].any())


def _effect_varies(design: Design, group: Array) -> float:
    """The p-value of the arm-by-group interaction in a two-way analysis of variance."""
    rows, arms = design.rows, len(design.arms)
    seen = ~np.isnan(rows.y)
    y, cell = rows.y[seen], group[seen] * arms + rows.arm[seen]
    count = np.bincount(cell, units := rows.sizes[seen], (group.max() + 1) * arms)
    means = np.bincount(cell, units * y, len(count)) / np.maximum(count, 1)
    left = units.sum() - np.count_nonzero(count)
    noise = units @ (y - means[cell]) ** 2 / max(left, 1)
    complete = count.reshape(-1, arms).all(axis=1)
    count, means = count.reshape(-1, arms)[complete], means.reshape(-1, arms)[complete]
    if len(means) < 2 or not left or not noise:
        return 1.0
    effects, precision = means[:, 1:] - means[:, :1], 1 / (1 / count[:, 1:] + 1 / count[:, :1])
    effects -= np.average(effects, axis=0, weights=precision)
    added = effects[1:].size
    return float(special.fdtrc(added, left, np.sum(precision * effects**2) / noise / added))


def _missing_interactions(design: Design) -> dict[str, float]:
    """For each term that the arms share, the p-value of giving each arm its own slopes."""
    arms, columns = len(design.arms), defaultdict(list)
    crossed = np.ptp(design.maps[:, 1:], axis=0).any(axis=1)
    for j, (term, role) in enumerate(zip(design.terms, design.roles)):
        if role == "slope" and not design.maps[:, 1:, j][:, crossed].any():
            columns[term].append(j)
    factors = design.factors[:arms]
    matrix, y = factors[:, :, :-1] @ design.maps, factors[:, :, -1].ravel()
    shared, found = np.concatenate(matrix), {}
    for term, own in list(columns.items())[:50]:
        extra = [np.concatenate(matrix[:, :, own] * e[:, None, None]) for e in np.eye(arms)[1:]]
        along = r_factor(np.column_stack([shared, *extra, y]))[shared.shape[1] :, -1] ** 2
        added, left = len(along) - 1, design.counts[0].sum() - shared.shape[1] - len(along) + 1
        if left > 0 and along[-1] > 0:
            found[term] = float(special.fdtrc(added, left, along[:-1].mean() / along[-1] * left))
    return found
