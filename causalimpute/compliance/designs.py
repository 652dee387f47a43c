"""The designs of the mixture's regressions, and which strata the data show."""

from dataclasses import replace

import numpy as np

from causalimpute.arrays import Array
from causalimpute.design import Design
from causalimpute.design.identify import TOLERANCE, dependent_columns, rounding_noise
from causalimpute.design.received import no_received
from causalimpute.effects.design_based import overall_estimates
from causalimpute.exceptions import CausalImputeError


def received(design: Design) -> Array:
    """Whether each row's units took the treatment."""
    if (took := design.rows.units.received) is None:
        raise no_received()
    return took


def strata_present(design: Design) -> tuple[str, ...]:
    """With no defiers, a control that took is an always-taker, and so on. None seen is none."""
    took, arm = received(design), design.rows.arm
    seen = {"complier": True, "never": (took < arm).any(), "always": (took > arm).any()}
    return tuple(stratum for stratum, present in seen.items() if present)


def take_up(design: Design) -> Design:
    """The same experiment with take-up as its outcome, which every unit shows."""
    if "take-up" not in design.cache:
        units = replace(design.rows.units, offset=None)
        rows = replace(design.rows, y=received(design).astype(float), units=units)
        design.cache["take-up"] = replace(
            design.with_rows(rows),
            outcome=str(design.received),
            outcome_levels=(0, 1),
            exposure=None,
            scale_terms=None,
        )
    return design.cache["take-up"]


def refuse_no_compliers(design: Design) -> None:
    took, name, (control, treated) = received(design), design.received, design.arms
    if took.min() == took.max():
        raise CausalImputeError(
            f"{'Every' if took[0] else 'No'} unit took the treatment by received={name!r}, so "
            "there are no compliers. Check the column; without received=, ate() is the effect of "
            "assignment."
        )
    (estimates,) = overall_estimates(take_up(design), by_arm=False)
    if (gain := estimates.effect.item()) > 1e-9:
        return
    low, high = estimates.mean[0]
    rates = f"{high:.1%} under {design.treatment}={treated!r} and {low:.1%} under {control!r}"
    if gain > -1e-9:
        raise CausalImputeError(
            f"Take-up ({name}) is {rates}, so there are no compliers whose effect could be learnt. "
            "Without received=, ate() is the effect of assignment."
        )
    # Under control=1, a 1 in either column means control.
    taken = f"{treated!r}, as {design.treatment} is," if (control, treated) == (1, 0) else "1"
    raise CausalImputeError(
        f"Take-up ({name}) is lower under assignment: {rates}. The model has no defiers, so "
        f"assignment must raise it. Check control=, and that {name} is {taken} for those who took "
        "the treatment. If both are right, the data show no compliers: leave out received=."
    )


def refuse_unseen_strata(design: Design) -> None:
    rows = design.rows
    kind = 2 * rows.arm + received(design)
    if len(unseen := np.setdiff1d(kind, kind[~np.isnan(rows.y)])):
        arm, took = divmod(int(unseen[0]), 2)
        who = f"{design.treatment}={design.arms[arm]!r} that {'took' if took else 'did not take'}"
        raise CausalImputeError(
            f"No unit with {who} the treatment has an outcome, so the prior alone would decide "
            "theirs. Find those outcomes; or leave out received=, and vary them with shift=."
        )


def without_treatment(design: Design) -> Design:
    """The formula's covariates alone, with the same columns under both arms."""
    kept, maps = _shared_columns(design, design.maps)
    groupings = []
    for grouping in design.groupings:
        shared, own_maps = _shared_columns(design, grouping.maps)
        names = tuple(grouping.terms[j] for j in shared)
        groupings.append(replace(grouping, terms=names, maps=own_maps))
    # In a formula with no intercept, an arm's own column becomes one.
    named = zip(design.coefs, design.terms, design.roles)
    columns = [
        own if own[2] == "slope" else ("Intercept", "Intercept", "intercept") for own in named
    ]
    coefs, terms, roles = zip(*(columns[j] for j in kept))
    return replace(
        design,
        maps=maps,
        coefs=coefs,
        terms=terms,
        roles=roles,
        groupings=tuple(groupings),
        cache={},
    )


def _shared_columns(design: Design, maps: Array) -> tuple[Array, Array]:
    """Control's columns, then those that only the other arm has; and the coefficient of each."""
    columns = np.hstack(list(maps))
    noise = rounding_noise(design.whole, columns[None], columns[:1], TOLERANCE)
    kept = np.delete(np.arange(columns.shape[1]), dependent_columns(design.whole @ columns, noise))
    return kept % maps.shape[2], np.stack([columns[:, kept]] * 2)
