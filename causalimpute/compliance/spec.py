"""What is assumed under noncompliance: an ordinary model for each stratum, and for each share."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from causalimpute import priors
from causalimpute.compliance import designs
from causalimpute.compliance.mixture import MEMBERSHIP, Mixture, share_name, splits
from causalimpute.design import Design
from causalimpute.exceptions import CausalImputeError
from causalimpute.families import Family
from causalimpute.priors import Prior
from causalimpute.spec import PriorsArgument, Regression, Scalars, Spec, build_spec
from causalimpute.spec.terms import Coords, GroupEffects, Variable

# Of the default prior, for the direct effects of assignment: an SD of about one unit.
_DIRECT_WIDTH = 0.3
# A stratum can fit a few outcomes exactly by shrinking onto them, so its scale's prior is a gamma
# that vanishes at zero. Tied outcomes would overpower that, hence a floor, as a share of its mean.
_SCALE_SHAPE, _LEAST_SCALE = 3.0, 1e-3
_MEAN_OVER_MEDIAN = 1.5  # of the ordinary default
_NAMES = ("complier", "never", "always", "share_never", "share_always")


@dataclass(frozen=True, kw_only=True)
class StrataSpec(Spec):
    """Its regressions are those of all its `components`, each prefixed by the component's name."""

    family: Mixture
    exclusion: bool
    components: dict[str, Spec] = field(repr=False)

    @classmethod
    def of(cls, components: dict[str, Spec], exclusion: bool) -> StrataSpec:
        first = components["complier"]
        strata = tuple(name for name in components if not name.startswith("share"))
        regressions = tuple(
            _prefixed(regression, name, name != "complier" and (exclusion or name not in strata))
            for name, spec in components.items()
            for regression in spec.regressions
        )
        return cls(
            first.design,
            variance=first.variance,
            regressions=regressions,
            family_is_default=first.family_is_default,
            family=Mixture(first.family, strata),
            exclusion=exclusion,
            components=components,
        )

    def with_priors(self, priors: PriorsArgument) -> StrataSpec:
        """A component's name is the key of its own priors. Other keys are the compliers'."""
        if priors is None:
            return self
        if priors == "flat":
            raise CausalImputeError(
                'priors="flat" leaves a mixture no posterior, since a stratum could be moved '
                "without limit. Keep the defaults: cace() does not rest on them."
            )
        components = dict(self.components)
        if not isinstance(priors, Mapping):
            components["complier"] = components["complier"].with_priors(priors)
            return self.of(components, self.exclusion)
        nested = {k: v for k, v in priors.items() if k in _NAMES and not isinstance(v, Prior)}
        rest = {key: value for key, value in priors.items() if key not in nested}
        for name, own in [("complier", rest), *nested.items()]:
            if name not in components:
                raise CausalImputeError(
                    f"The data show no {name.removeprefix('share_')}-takers, so the model has no "
                    f"{name!r} to give priors to. Remove that key."
                )
            components[name] = components[name].with_priors(own)
            _refuse_improper(components[name])
        return self.of(components, self.exclusion)

    @property
    def description(self) -> str:
        others = " and ".join(f"{stratum}-takers" for stratum in self.family.strata[1:])
        if not others:
            return f"everyone complies, by {self.design.received}"
        restriction = "with" if self.exclusion else "without"
        return f"compliers, {others} by {self.design.received}, {restriction} exclusion"

    def coef_labels(self, regression: Regression) -> list[str]:
        return self.labelled(regression, regression.fixed.variable.labels)


def component_designs(design: Design, exclusion: bool) -> dict[str, Design]:
    """Under exclusion, no column of a never- or always-taker's outcome changes with the arm."""
    strata = designs.strata_present(design)
    others = designs.without_treatment(design) if exclusion else design
    shares = designs.without_treatment(designs.take_up(design))
    outcomes = {stratum: design if stratum == "complier" else others for stratum in strata}
    return outcomes | {share_name(stratum): shares for stratum in splits(strata)}


def component_family(name: str, outcome: Family) -> Family:
    return MEMBERSHIP if name.startswith("share") else outcome


def build_strata_spec(
    design: Design, chosen: Family | None, variance: str, exclusion: bool
) -> StrataSpec:
    """The mixture under its default priors, which start from those of an ordinary model."""
    designs.refuse_no_compliers(design)
    designs.refuse_unseen_strata(design)
    plain = build_spec(design, chosen, variance)
    if plain.family.ranks is not None:
        raise CausalImputeError(
            f"received= needs a family of known shape to tell the strata apart, and "
            f'{plain.family.name} learns its own. Pass family="gaussian", which takes ordered '
            "levels by their scores: cace() is right whatever the family."
        )
    components = {}
    for name, own in component_designs(design, exclusion).items():
        family = component_family(name, plain.family)
        spec = plain if own is design else build_spec(own, family, "pooled")
        regressions = tuple(_for_mixture(r, name, spec is plain) for r in spec.regressions)
        components[name] = replace(spec, regressions=regressions)
    return StrataSpec.of(components, exclusion)


def _for_mixture(regression: Regression, name: str, by_arm: bool) -> Regression:
    """The default priors of one regression, as they must be inside the mixture."""
    beta, scalars = regression.coefficients, dict(regression.scalars)
    if not by_arm:  # the default counted these columns once for each arm
        beta = replace(beta, root=beta.root / np.sqrt(2))
    elif name != "complier":  # the data say little of direct effects, so their prior matters
        direct, narrow = np.ptp(regression.maps, axis=0), Prior("Default", width=_DIRECT_WIDTH)
        moves = zip(beta.priors, direct.any(axis=0))
        beta = replace(beta, priors=tuple(narrow if moved else p for p, moved in moves))
    if name.startswith("share"):
        beta = replace(beta, mean=np.zeros(len(beta.mean)))
    if (sigma := scalars.get("sigma")) is not None:
        typical = _MEAN_OVER_MEDIAN * priors.median(sigma.defaults[0])
        gamma = Prior("Gamma", alpha=_SCALE_SHAPE, beta=_SCALE_SHAPE / typical)
        chosen = (gamma,) * len(sigma.labels)
        scalars["sigma"] = Scalars(sigma.labels, chosen, chosen, _LEAST_SCALE * typical)
    return replace(regression, coefficients=beta, scalars=scalars)


def _refuse_improper(spec: Spec) -> None:
    if not all(p.proper for r in spec.regressions for p in r.coefficients.priors):
        raise CausalImputeError(
            "With received=, every prior must be proper: under a flat one a stratum could be moved "
            "without limit, and there would be no posterior. Use a wide Normal."
        )


def _prefixed(regression: Regression, name: str, without_treatment: bool) -> Regression:
    """With its component's name on its variables, and dimensions of its own if it needs them."""
    part = replace(regression.part, prefix=f"{name}_{regression.part.prefix}")
    if not without_treatment:
        return replace(regression, part=part)
    fixed = replace(regression.fixed, variable=_renamed(regression.fixed.variable))
    groups = tuple(_GroupEffects(**vars(term)) for term in regression.group_terms)
    old = map(id, (regression.fixed, *regression.group_terms))
    new: dict[int, Any] = dict(zip(old, (fixed, *groups)))
    predictors = tuple(
        replace(predictor, terms=tuple(new.get(id(term), term) for term in predictor.terms))
        for predictor in regression.predictors
    )
    return replace(regression, part=part, fixed=fixed, group_terms=groups, predictors=predictors)


class _GroupEffects(GroupEffects):
    @property
    def coords(self) -> Coords:
        return _own_dimensions(super().coords)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(map(_renamed, super().variables))


def _renamed(variable: Variable) -> Variable:
    return replace(variable, coords=_own_dimensions(variable.coords))


def _own_dimensions(coords: Coords) -> Coords:
    """Those that list columns, of which there are fewer without the treatment."""
    return {
        f"baseline_{dim}" if dim.endswith(("coef", "term", "pair")) else dim: labels
        for dim, labels in coords.items()
    }
