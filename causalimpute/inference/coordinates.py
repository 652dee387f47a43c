"""Coordinates in which a regression's posterior is close to standard normal.

Every number is data to the compiled density, so a new data set or prior of the same layout
reuses it. `unpack` runs on graphs for NUTS, and on arrays to map its draws back.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from causalimpute import priors
from causalimpute.arrays import Array
from causalimpute.design.r_factors import r_factor
from causalimpute.inference.approximation import Approximation
from causalimpute.inference.bounds import Bounded
from causalimpute.spec import Coefficients, Regression
from causalimpute.spec.terms import Covariance

type Form = tuple[str, tuple[str, ...]]


@dataclass(frozen=True)
class Layout:
    """All that compiled code depends on: not the numbers of rows, coefficients or groups.

    The coordinates are the one-sided and then the two-sided bounded parameters, the unbounded
    coefficients, and the group effects.
    """

    likelihood: tuple[type, str]  # its class, and any settings of a user's own
    family_parameters: tuple[str, ...]
    one_sided: int
    two_sided: int
    places: tuple[tuple[str, tuple[int, ...]], ...]  # of each vector among the bounded parameters
    prior_blocks: tuple[tuple[Form, bool], ...]  # a prior's form, and whether it is on coefficients
    groups: tuple[Covariance, ...]


class _Constrained(NamedTuple):
    """One bounded parameter, with the centre and spread of its unbounded number."""

    name: str
    element: int
    prior: priors.Prior
    bounded: Bounded
    centre: float
    spread: float


def choose_coordinates(
    regression: Regression, start: Array | None = None
) -> tuple[Layout, dict[str, Array]]:
    fit = Approximation(regression, start)
    coefficients, cells = regression.coefficients, regression.cells
    constrained = _constrained(regression, fit)
    held = [c.element for c in constrained if c.name == "beta"]
    free = [j for j in range(len(fit.beta)) if j not in held]
    names = dict.fromkeys(c.name for c in constrained)
    constrained.sort(key=lambda c: c.bounded.two_sided)

    # The free coefficients are whitened given the bounded ones, which keep their own scale.
    factor = r_factor(fit.root[:, free + held])
    factor[len(free) :] = np.eye(len(factor))[len(free) :]
    whitening = np.empty(factor.shape)
    whitening[free + held] = solve_triangular(factor, np.eye(len(factor)))
    known = coefficients.normal_rows
    data = {
        "mode": fit.beta,
        "x": fit.x,
        "y": cells.y,
        "weight": cells.weight,
        "eta": fit.predictor(fit.beta, 0 * fit.effects),
        "prior_rows": known[:, :-1],
        "prior_error": known @ np.append(fit.beta, -1),
    }
    if constrained:
        rows = [(*c.bounded.edge_and_span, c.centre, c.spread) for c in constrained]
        data["bounded"] = np.array(rows).T
    if held:
        data["held_mode"] = fit.beta[held]
    if regression.family_parameters:
        data |= {"arm": cells.arm, "counts": regression.counts.astype(float)}
    if regression.groupings:
        data |= _group_data(regression, fit, whitening, len(free))
    data["whitening"] = whitening.T
    prior_blocks, prior_data = _prior_blocks(coefficients, constrained)

    two_sided = sum(c.bounded.two_sided for c in constrained)
    layout = Layout(
        likelihood=(type(regression.part.likelihood), repr(vars(regression.part.likelihood))),
        family_parameters=tuple(regression.family_parameters),
        one_sided=len(constrained) - two_sided,
        two_sided=two_sided,
        places=tuple((name, _places(constrained, name)) for name in names),
        prior_blocks=prior_blocks,
        groups=tuple(term.covariance for term in regression.group_terms),
    )
    return layout, data | prior_data


def _constrained(regression: Regression, fit: Approximation) -> list[_Constrained]:
    """The coefficients whose priors have bounds, and then every other variable's elements."""
    inverse, found = solve_triangular(fit.root, np.eye(len(fit.beta))), []
    for j in regression.coefficients.other_than_normal:
        prior = regression.coefficients.priors[j]
        if np.isfinite(priors.support(prior)).any():
            bounded = Bounded(*priors.support(prior))
            centre, spread = bounded.start_near(fit.beta[j], float(np.linalg.norm(inverse[j])))
            found.append(_Constrained("beta", j, prior, bounded, centre, spread))
    for name, scalars in regression.scalars.items():
        for i, prior in enumerate(scalars.priors):
            bounded = Bounded(*scalars.bounds(i))
            centre = bounded.position(fit.scalars[name][i])
            found.append(_Constrained(name, i, prior, bounded, centre, fit.spreads[name][i]))
    return found


def _places(constrained: list[_Constrained], name: str) -> tuple[int, ...]:
    """Where one variable's elements are in the list, in their own order."""
    place = {c.element: at for at, c in enumerate(constrained) if c.name == name}
    return tuple(place[element] for element in sorted(place))


def _prior_blocks(
    coefficients: Coefficients, constrained: list[_Constrained]
) -> tuple[tuple[tuple[Form, bool], ...], dict[str, Array]]:
    """`Layout.prior_blocks`, and for each the positions and the parameters of its members."""
    members: dict[tuple[Form, bool], dict[int, priors.Prior]] = defaultdict(dict)
    for j in coefficients.other_than_normal:
        members[coefficients.priors[j].form, True][j] = coefficients.priors[j]
    for at, c in enumerate(constrained):
        if c.name != "beta":  # whose priors are evaluated with the coefficients
            members[c.prior.form, False][at] = c.prior
    data = {}
    for b, (((_, keys), _), block) in enumerate(members.items()):
        data[f"prior{b}_index"] = np.array(list(block))
        for key in keys:
            data[f"prior{b}_{key}"] = np.array([prior.params[key] for prior in block.values()])
    return tuple(members), data


def _group_data(
    regression: Regression, fit: Approximation, whitening: Array, free: int
) -> dict[str, Array]:
    """What each group's own rows say of its effect, and which coefficients lean on the groups.

    Turns the columns of `whitening` so that the two kinds of coefficient are apart.
    """
    data: dict[str, Array] = {}
    sd, information = fit.effect_sd, fit.information
    reliability = np.maximum(information * sd**2 / (1 + information * sd**2), 1e-6)
    between = fit.follow @ whitening[:, :free] / (sd * np.sqrt(reliability))[:, None]
    turn = np.linalg.eigh(between.T @ between)[1]
    whitening[:, :free] = whitening[:, :free] @ turn
    share = (between @ turn) ** 2
    share /= np.maximum(share.sum(axis=0) / 0.999, 1)
    data["within_precision"] = 1 - share.sum(axis=0)
    for c, (_, _, at) in enumerate(fit.columns):
        data[f"effect{c}_information"] = information[at]
        data[f"effect{c}_unshrunk"] = fit.effects[at] / reliability[at]
        data[f"effect{c}_follow"] = (fit.follow[at] / reliability[at, None]).T
        data[f"effect{c}_share"] = share[at] * (1 + information[at] * sd[at] ** 2)[:, None]
    for i, (term, codes) in enumerate(zip(regression.group_terms, regression.cells.units.groups)):
        data[f"codes{i}"], data[f"sd_row{i}"] = np.asarray(codes), term.sd_row
        data[f"columns{i}"] = regression.matrix(term.grouping).T
    return data


def unpack(z: Any, layout: Layout, data: dict[str, Any], xp: Any) -> tuple[dict[str, Any], Any]:
    """The parameters at `z` (coordinates on the last axis), and the log density they bring.

    That is the log Jacobian plus the prior of the group effects, which come as "effects": for
    each grouping, a list of its columns.
    """
    values: dict[str, Any] = {}
    end = layout.one_sided + layout.two_sided
    density = 0.0
    if end:
        edge, span, centre, spread = (data["bounded"][i] for i in range(4))
        x = centre + spread * z[..., :end]
        share, density = xp.exp(x), x.sum(axis=-1)
        if layout.two_sided:
            inner = x[..., layout.one_sided :]
            share = xp.concatenate([xp.exp(x[..., : layout.one_sided]), xp.sigmoid(inner)], axis=-1)
            density -= 2 * xp.softplus(inner).sum(axis=-1)
        values["bounded"] = edge + span * share
        values |= {name: _pick(values["bounded"], at) for name, at in layout.places}

    roots = [
        covariance.cholesky(values, data[f"sd_row{i}"], xp)
        for i, covariance in enumerate(layout.groups)
    ]
    white = z[..., end:] if end else z
    if roots:
        free = data["within_precision"].shape[0]
        white, end = white[..., :free], end + free
        # Coefficients that compare groups are the less certain, the more the groups vary.
        precision = data["within_precision"]
        for c, sd in enumerate(row[-1] for root in roots for row in root):
            shrinkage = 1 / (1 + data[f"effect{c}_information"] * sd**2)
            precision = precision + shrinkage @ data[f"effect{c}_share"]
        white = white / xp.sqrt(precision)
        density -= 0.5 * xp.log(precision).sum(axis=-1)
    if "beta" in values:
        white = xp.concatenate([white, values["beta"] - data["held_mode"]], axis=-1)
    values["step"] = white @ data["whitening"]
    values["beta"] = data["mode"] + values["step"]

    # Each group effect is measured from its conditional mean in units of its conditional SD,
    # which removes the funnel whether the group has many rows or few.
    c, values["effects"] = 0, []
    for root in roots:
        effects: list[Any] = []
        standard: list[Any] = []
        for *earlier, sd in root:
            information = data[f"effect{c}_information"]
            groups = information.shape[0]
            expected = sum(weight * e for weight, e in zip(earlier, standard))
            own = data[f"effect{c}_unshrunk"] + values["step"] @ data[f"effect{c}_follow"]
            shrinkage = 1 / (1 + information * sd**2)
            noise = xp.sqrt(shrinkage) * z[..., end : end + groups]
            standard.append(shrinkage * information * sd * (own - expected) + noise)
            effects.append(expected + sd * standard[-1])
            density += 0.5 * (xp.log(shrinkage) - standard[-1] ** 2).sum(axis=-1)
            c, end = c + 1, end + groups
        values["effects"].append(effects)
    return values, density


def _pick(values: Any, at: tuple[int, ...]) -> Any:
    """A slice where one will do: it compiles sooner than an index."""
    run = slice(at[0], at[-1] + 1)
    return values[..., run if at == tuple(range(run.start, run.stop)) else list(at)]
