"""Whether the data contradict an answer that rests on the model, and what would mend the model."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy import special

from causalimpute.arrays import Array, Stream, generator
from causalimpute.effects.design_based.estimator import Estimator
from causalimpute.effects.domains import Domains
from causalimpute.effects.population import Population, arm_effects, by_domain
from causalimpute.effects.remedies import is_crossed, other_families, remedy
from causalimpute.exceptions import CausalImputeError, MisfitWarning, listing, warn
from causalimpute.parallel import serial_blas

FALSE_ALARM = 0.003  # for each kind of disagreement, over all the numbers of one estimand
_SCREEN = 15
NEGLIGIBLE_BIAS = 0.75  # in standard errors
_NEGLIGIBLE_WIDTH = 1.25  # as a ratio of standard errors
_LEAST_DOF_TO_BE_WIDE = 30  # with fewer, a wide interval is the model's fair caution
_CONFLICT = 3.0  # SDs
_Z_TO_REFUSE = 6.0  # SDs
_LEAST_DRAWS = 100
_MOST_WORK, _FEWEST_REPLICATIONS, _MOST_REPLICATIONS = 2e9, 6, 30


@dataclass(frozen=True)
class Disagreement:
    """For each domain and effect, how the model's answer stands to the population's."""

    off_centre: Array
    too_narrow: Array
    too_wide: Array

    def __bool__(self) -> bool:
        return bool(np.any([self.off_centre, self.too_narrow, self.too_wide]))

    def __str__(self) -> str:
        words = {"off centre": self.off_centre, "too certain": self.too_narrow}
        words["too uncertain"] = self.too_wide
        return " and ".join(word for word, found in words.items() if found.any())


class Review:
    """Holds one fit's model-based estimands to its population ones.

    Given a list of `notes`, it adds its findings to that in place of warning or refusing.
    """

    def __init__(self, population: Population, notes: list[str] | None = None) -> None:
        self.population, self.model, self._notes = population, population.model, notes
        self._unsurveyed = population.unsurveyed
        self._overall: dict[bool, Disagreement | None] = {}
        self._warned: set[str] = set()
        self._latest: tuple[Domains | None, str] = None, ""

    def averages(self, domains: Domains, means: Array) -> None:
        """Warn if the effects between these `means` (draws, domains, arms) are contradicted."""
        if message := self.describe(domains, means):
            self.warn(message := f"{message} The population effect does not rest on the model.")
        self._latest = domains, message

    def finding(self, domains: Domains) -> str:
        """What `averages` has just found for these. It warns once, and each table says it."""
        reviewed, message = self._latest
        return message if reviewed is domains else ""

    def describe(self, domains: Domains, means: Array) -> str:
        domains = domains.unsurveyed()
        if domains.subgroups is not None:
            found = self._compare(domains, means)
        else:  # one verdict serves every rho, since none moves the centre much
            if domains.by_arm not in self._overall:
                self._overall[domains.by_arm] = self._compare(domains, means)
            found = self._overall[domains.by_arm]
        if not found:
            return ""
        where = ""
        if domains.labels is not None:
            flagged = (found.off_centre | found.too_narrow | found.too_wide).any(axis=1)
            where = f" in {listing(domains.labels[flagged.reshape(domains.shape).any(axis=1)], 4)}"
        if found.off_centre.any() and self._priors_conflict(domains, means):
            advice = "Your priors are far from the data: see power_sensitivity()."
        else:
            advice = remedy(self.model, domains, bool(found.off_centre.any()))
        return f"The data contradict the model's average effect{where}: it is {found}. {advice}"

    def quantiles(
        self, domains: Domains, levels: Array, effects: Array, base: int, others: list[int]
    ) -> str:
        """Warn of, or refuse, `effects` (draws, others, subgroups, levels) that are far off."""
        if self.model.size < _LEAST_DRAWS:
            return ""
        quantiles = self._unsurveyed.quantiles(domains.unsurveyed())
        worst, message = 0.0, ""
        # A dense grid is judged at a few of its levels.
        for i in np.unique(np.linspace(0, len(levels) - 1, 7).round().astype(int)).tolist():
            if not quantiles.supported(levels[i]).any():
                continue
            draws, estimable = quantiles.at(levels[i])
            theirs, ours = (draws[..., others] - draws[..., [base]]).swapaxes(1, 2), effects[..., i]
            gap = np.abs(ours.mean(axis=0) - theirs.mean(axis=0))
            spread = np.maximum(ours.std(axis=0), theirs.std(axis=0))
            z = estimable * gap / (spread + 1e-9 * np.abs(draws).max() + 1e-300)
            if z.max() > worst:
                at, worst = np.unravel_index(z.argmax(), z.shape), z.max()
                where = "" if domains.labels is None else f" in {listing([domains.labels[at[1]]])}"
                message = (
                    f"The data contradict the model's quantile effect at {levels[i]:g}{where}: "
                    f"{ours.mean(axis=0)[at]:z.4g}, where the arms' outcomes show "
                    f"{theirs.mean(axis=0)[at]:z.4g}. Use res.qte(), which needs no model."
                    f" {other_families(self.model)}".rstrip()
                )
        certain = worst > _Z_TO_REFUSE and not quantiles.is_reweighted
        if certain and self.model.family_is_default and self._notes is None:
            raise CausalImputeError(
                f"{message} To impute under this model all the same, pass "
                f'family="{self.model.family.name}".'
            )
        if worst <= _critical(effects[0, ..., :7].size):
            return ""
        self.warn(message)
        return message

    def share(
        self, domains: Domains, threshold: float, shares: Array, base: int, others: list[int]
    ) -> str:
        """Warn of `shares` (draws, others, subgroups) that no pairing of outcomes could give."""
        domains = domains.unsurveyed()
        quantiles, arms = self._unsurveyed.quantiles(domains), len(domains.design.arms)
        found, followed = quantiles.distributions, quantiles.followed(np.inf)
        size = (
            self._unsurveyed.means(domains).estimates[0].sampled
            if domains.design.groupings
            else None
        )
        for (i, arm), g in itertools.product(enumerate(others), range(domains.count)):
            one, zero = found[g * arms + arm], found[g * arms + base]
            counts = np.array([one.size, zero.size]) if size is None else size[g, [arm, base]]
            counts = counts * followed[g, [arm, base]]  # a censored curve is least sure at its end
            if min(*counts, one.size, zero.size) < 10:
                continue
            # Makarov's bounds, and Kolmogorov and Smirnov's allowance for their error.
            at = np.r_[one.y, zero.y + threshold]
            lower = np.max(zero.cdf(at - threshold) - one.cdf(at))
            upper = 1 + np.min(zero.cdf(at - threshold, inclusive=False) - one.cdf(at))
            slack = np.sqrt(np.log(shares[0].size / FALSE_ALARM) / 2 * np.sum(1 / counts))
            if not lower - slack <= (claimed := shares[:, i, g].mean()) <= upper + slack:
                message = (
                    f"The data contradict the model's share of units: it is {claimed:.1%}, and "
                    f"whatever rho is, the arms' outcomes put it between {max(lower, 0):.1%} and "
                    f"{min(upper, 1):.1%}. {other_families(self.model)}".rstrip()
                )
                self.warn(message)
                return message
        return ""

    def _priors_conflict(self, domains: Domains, means: Array) -> bool:
        """Whether the model is much nearer to the design-based estimate without the priors."""
        found = self._unsurveyed.means(domains)
        target = found.design_based_effects
        without, under = (
            np.abs(arm_effects(m).mean(axis=0) - target) for m in (found.modelled, means)
        )
        return bool(without.max() < under.max() / 2)

    def warn(self, message: str) -> None:
        # A sweep asks the same of many tables, and only the figures would differ.
        if (kind := message.partition(":")[0]) not in self._warned:
            if self._notes is None:
                warn(message, MisfitWarning)
            elif not any(note.startswith(kind) for note in self._notes):
                self._notes.append(message)
            self._warned.add(kind)

    @np.errstate(over="ignore", invalid="ignore")
    def _compare(self, domains: Domains, means: Array) -> Disagreement | None:
        found = self._unsurveyed.means(domains)
        if not found.share.any() or self.model.size < _LEAST_DRAWS:
            return None
        variance = by_domain([own.effect_variance for own in found.estimates])
        dof = np.maximum(by_domain([own.effect_dof for own in found.estimates]), 1)
        modelled, usable = arm_effects(found.modelled).var(axis=0), found.share[:, 1:] > 0
        gap = np.abs(arm_effects(found.draws).mean(axis=0) - arm_effects(means).mean(axis=0))
        if self._unsurveyed.evidence.is_any:
            # A prior pulls two estimates unequally. Short of a conflict, that is no misfit.
            without = np.abs(arm_effects(found.modelled).mean(axis=0) - found.design_based_effects)
            conflict = gap**2 > _CONFLICT**2 * np.maximum(variance, modelled)
            gap = np.where(conflict, gap, np.minimum(gap, without))
        chance = FALSE_ALARM / variance.size

        def off_centre(variance: Array) -> Array:
            # If the model is right it is efficient, and the variances subtract (Hausman).
            by_chance = special.stdtrit(dof, chance / 2) ** 2 * np.maximum(variance - modelled, 0)
            negligible = NEGLIGIBLE_BIAS**2 * np.maximum(variance, modelled)
            return usable & (gap**2 > by_chance + negligible)

        # Where replications will judge, this is only a screen.
        replications = _affordable_replications(domains)
        replicable = replications > 0
        level = chance * (_SCREEN if replicable else 1)
        ratio = variance / np.maximum(modelled, 1e-300)
        highest = np.maximum(special.chdtri(dof, level) / dof, _NEGLIGIBLE_WIDTH**2)
        lowest = np.minimum(special.chdtri(dof, 1 - level) / dof, _NEGLIGIBLE_WIDTH**-2)
        usable_width = usable & (self._unsurveyed.evidence.log_priors is None)
        if not replicable:  # then only a model that should be as uncertain as the design is judged
            normal = self.model.linear is not None and self.model.linear.sigma is not None
            usable_width &= normal and (domains.subgroups is None or is_crossed(domains))
        narrow = usable_width & (ratio > highest)
        wide = usable_width & (ratio < lowest) & (dof >= _LEAST_DOF_TO_BE_WIDE)
        if not (first := Disagreement(off_centre(variance), narrow, wide)) or not replicable:
            return first

        # A right model can be far more precise than the design. So ask what it expects of that.
        logs = np.log(np.maximum(self._replicated_variances(domains, replications), 1e-300))
        reach = -special.stdtrit(len(logs) - 1, chance) * logs.std(axis=0, ddof=1)
        reach = np.maximum(reach, np.log(_NEGLIGIBLE_WIDTH**2))
        excess = np.log(np.maximum(variance, 1e-300)) - logs.mean(axis=0)
        off = off_centre(np.maximum(variance, np.exp(logs.mean(axis=0))))
        return Disagreement(off, narrow & (excess > reach), wide & (excess < -reach))

    @serial_blas()
    def _replicated_variances(self, domains: Domains, count: int) -> Array:
        """The design-based variances of replicated outcomes: (replications, domains, effects)."""
        predictions = self._unsurveyed.means(domains).predictions
        if domains.design.rows.count is not None:  # a row's units would not have one outcome again
            unit = domains.design.rows.row_of_units()
            domains = domains.expanded()
            predictions = None if predictions is None else predictions[unit]
        model, rows = self._unsurveyed.evidence.reference, domains.design.rows
        draws = np.linspace(0, model.size - 1, count).astype(int)
        rng = generator(model.seed, Stream.CHECKS, 0, 0, 0)
        y = np.full((count, len(rows.y)), np.nan)
        for k in range(len(domains.design.arms)):
            own = np.flatnonzero((rows.arm == k) & ~np.isnan(rows.y))
            p = model.parameters(rows.units.take(own), k, draws)
            y[:, own] = model.family.from_score(rng.standard_normal((count, len(own))), p)
            if rows.follow_up is not None:
                follow_up, subgroup = rows.follow_up.take(own), domains.codes()[own]
                for row in y:
                    censored = follow_up.censor_alike(row[own], rng)
                    row[own] = censored.restricted_means(subgroup, None)
        estimators = [
            Estimator(domains.design, domains.subgroups, t, predictions) for t in domains.targets
        ]
        return np.array([by_domain([e.of(row).effect_variance for e in estimators]) for row in y])


def _affordable_replications(domains: Domains) -> int:
    """How often the estimator can be run again in a few seconds; 0 if too seldom to be of use."""
    design, width = domains.design, len(domains.design.origin) + 10
    cells = domains.shape[0] * len(design.arms)
    work = (
        domains.shape[1] * (design.size + cells * width + 30 * len(design.arms) * width) * width**2
    )
    count = int(min(_MOST_WORK // work, _MOST_REPLICATIONS))
    return count if design.in_memory is not None and count >= _FEWEST_REPLICATIONS else 0


def _critical(comparisons: int) -> float:
    return float(-special.ndtri(FALSE_ALARM / comparisons))
