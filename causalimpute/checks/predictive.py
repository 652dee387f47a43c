"""Posterior predictive checks by arm, and the model's effect beside the design-based one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from causalimpute.arrays import Array, Stream, generator, mean_and_interval, sorted_quantiles
from causalimpute.checks.inequalities import describe_inequalities, inequalities
from causalimpute.design.received import no_received
from causalimpute.display.predictive import plot_check
from causalimpute.display.report import Report, Reported, interval_names
from causalimpute.effects.contrasts import effect_label, mean_label
from causalimpute.effects.design_based import Assignment
from causalimpute.effects.domains import Domains
from causalimpute.exceptions import check_count, check_coverage
from causalimpute.fitted import Fitted
from causalimpute.inference.convergence import require_draws
from causalimpute.outcome_model import OutcomeModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


EXTREME = 0.01  # in each tail; stricter than the interval, since many statistics are checked
_MOST_PREDICTED = 20_000_000  # draws times units
_QUANTILES = {
    "minimum": 0.0,
    "5% quantile": 0.05,
    "median": 0.5,
    "95% quantile": 0.95,
    "99% quantile": 0.99,
    "maximum": 1.0,
}
_STATISTICS = ["mean", "sd", "share of zeros", *_QUANTILES]


@dataclass(frozen=True)
class _Arm:
    """The statistics of an arm's outcomes, followed by their order statistics at `ranks`."""

    label: Any
    size: int
    ranks: Array
    observed: Array
    replicated: Array  # a row for each draw


def _describe(outcomes: Array, ranks: Array) -> Array:
    outcomes = np.sort(outcomes)
    spread = outcomes.std(axis=1, ddof=min(outcomes.shape[1] - 1, 1))
    quantiles = sorted_quantiles(outcomes, list(_QUANTILES.values()))
    zeros = (outcomes == 0).mean(axis=1)
    return np.column_stack([outcomes.mean(axis=1), spread, zeros, quantiles, outcomes[:, ranks]])


def _replicate(posterior: OutcomeModel, arm: int, max_units: int) -> _Arm:
    """Draw the arm's observed outcomes afresh, for the same units in the same groups."""
    rows, seed = posterior.design.rows, posterior.seed
    members = np.flatnonzero((rows.arm == arm) & ~np.isnan(rows.y))
    ends = np.cumsum(rows.sizes[members])
    chosen = np.arange(min(ends[-1], max_units))
    if ends[-1] > max_units:
        chosen = generator(seed, Stream.CHECKS, arm).choice(ends[-1], max_units, replace=False)
    members = members[np.searchsorted(ends, chosen, "right")]
    units, size = rows.units.take(members), len(members)
    ranks = np.concatenate([np.linspace(0, size - 1, 200), size - np.geomspace(1, size, 100)])
    ranks = np.unique(ranks.round().astype(int))

    def work(draws: slice) -> Array:
        p = posterior.parameters(units, arm, draws)
        rng = generator(seed, Stream.CHECKS, arm, draws.start)
        y = posterior.family.from_score(rng.standard_normal(p["eta"].shape), p)
        if follow_up is not None:  # a replication is censored too, and read as the data are
            y = np.array([follow_up.censor_alike(row, rng).equivalent_sample() for row in y])
        return _describe(y, ranks)

    follow_up = rows.follow_up and rows.follow_up.take(members)
    y = rows.y[members] if follow_up is None else follow_up.equivalent_sample()
    observed = _describe(y[None], ranks)[0]
    replicated = posterior.over_draws(size, work, "Replicating")
    return _Arm(posterior.design.arms[arm], size, ranks, observed, replicated)


class Check(Reported):
    """Whether the model can reproduce the data. Made by `Results.check`.

    Examples
    --------
    >>> check = ci.Model("re78 ~ treat * (age + educ)", nsw).fit(random_seed=1).check()
    >>> zeros = check.to_frame().query("statistic == 'share of zeros'")
    >>> zeros["observed"].round(2).tolist(), zeros["upper"].tolist()
    ([0.35, 0.24], [0.0, 0.0])
    >>> check.effects().round().loc[2, ["method", "estimate"]].to_dict()
    {'method': "Lin's regression, HC2", 'estimate': 1636.0}
    """

    def __init__(self, results: Fitted, draws: int, max_units: int) -> None:
        posterior, self._design = results.outcome_model, results.outcome_model.design
        check_count("max_units", max_units, least=100)
        require_draws(posterior, "A predictive check")
        posterior = posterior.thin(-(-check_count("draws", draws, least=100) // posterior.chains))
        self._family = posterior.family
        self._arms = [_replicate(posterior, k, max_units) for k in range(len(self._design.arms))]
        self._notes: list[str] = []
        results = modelled = results.noting(self._notes)
        if self._design.received is not None:  # a mixture predicts every unit in every stratum
            affordable = max(posterior.affordable_draws(_MOST_PREDICTED), 200)
            modelled = results.thin(-(-affordable // posterior.chains)).noting(self._notes)
        self._effects = {
            "Model, population ATE": results.ate(),
            "Model, conditional ATE": modelled.ate("conditional"),
        }
        self._inequalities = None if self._design.received is None else inequalities(self._design)
        if self._inequalities is not None:
            modelled.cace("conditional")  # for its review
        (self._design_based,) = results.review.population.means(
            Domains(self._design, False)
        ).estimates

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each ``arm`` and ``statistic``.

        Beside the ``observed`` value are the ``predicted`` median and the ``lower`` and ``upper``
        ends over the replications. ``prob_above`` is the share of these that exceed the observed
        value, ties counting half, and ``misfit`` says that it is within 0.01 of 0 or 1.
        """
        prob, count, frames = check_coverage(prob), len(_STATISTICS), []
        for arm in self._arms:
            observed, replicated = arm.observed[:count], arm.replicated[:, :count]
            _, lower, upper = mean_and_interval(replicated, prob).T
            above = (1 + np.sign(replicated - observed).mean(axis=0)) / 2
            columns = {
                "arm": [arm.label] * count,
                "statistic": _STATISTICS,
                "observed": observed,
                "predicted": np.median(replicated, axis=0),
                "lower": lower,
                "upper": upper,
                "prob_above": above,
                "misfit": np.minimum(above, 1 - above) < EXTREME,
            }
            frames.append(pd.DataFrame(columns))
        frame = pd.concat(frames)
        # The mean says all that there is to say of a two-valued outcome.
        frame = frame[frame["statistic"] == "mean"] if self._family.binary else frame
        return frame.reset_index(drop=True)

    def effects(self, prob: float = 0.95) -> pd.DataFrame:
        """Each ``arm``'s ATE by each ``method``: population, conditional and design-based.

        The columns are ``estimate``, ``se``, ``lower`` and ``upper``; but for the last method, the
        first two are the posterior mean and SD.
        """
        names = {"mean": "estimate", "sd": "se", "lower": "lower", "upper": "upper"}
        tables = {
            method: effect.to_frame(prob)[list(names)].rename(columns=names)
            for method, effect in self._effects.items()
        }
        found = self._design_based
        if (found.sampled >= 2).all():  # one unit or cluster shows nothing of its arm's variance
            estimate, se = found.effect[0], np.sqrt(found.effect_variance[0])
            reach = special.stdtrit(found.effect_dof[0], (1 + prob) / 2) * se
            ends = {"lower": estimate - reach, "upper": estimate + reach}
            tables[self._method] = pd.DataFrame({"estimate": estimate, "se": se} | ends)
        return pd.DataFrame(
            {"arm": arm, "method": method, **table.iloc[k]}
            for k, arm in enumerate(self._design.arms[1:])
            for method, table in tables.items()
        )

    def inequalities(self) -> pd.DataFrame:
        """With ``received=``, the instrumental inequalities, which no model enters.

        Each row estimates the share of units that comply and whose ``outcome`` would lie in a range
        if they ``received`` the treatment (1) or did not (0). It has an ``estimate`` and ``se``.
        ``p_value`` tests that it is not negative, allowing for the number of rows, and ``violated``
        says that this is below 0.01.
        """
        if self._inequalities is None:
            raise no_received()
        return self._inequalities.copy()

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Each arm's distribution and upper tail against the replications; below, the effects."""
        effects = self.effects(prob).rename(columns={"estimate": "mean"})
        effects = effects.set_index(["arm", "method"]).rename_axis(["arm", None])
        count, design, arms = len(_STATISTICS), self._design, {}
        for arm in self._arms:
            columns = slice(0, 1) if self._family.binary else slice(count, None)
            shares = (arm.ranks + 0.5) / arm.size
            title = f"{design.treatment} = {arm.label}"
            arms[title] = shares, arm.observed[columns], arm.replicated[:, columns]
        labels = mean_label(design), effect_label(design)
        return plot_check(arms, effects, labels, self._family.binary, prob)

    @property
    def _method(self) -> str:
        assignment = Assignment.of(self._design)
        if self._design.propensity is not None:
            return f"Weighted regression, {'CR3' if assignment.sampled else 'HC3'}"
        if self._design_based.lin:
            name = "Lin's regression"
        elif len(self._design.origin) > 1 or assignment.strata:
            name = "Regression, the formula's slopes"
        else:
            name = "Difference within sites" if assignment.sites else "Difference in means"
        return f"{name}, {'CR2' if assignment.sampled else 'HC2'}"

    def _effect_table(self) -> pd.DataFrame:
        table = self.effects()
        if len(self._arms) > 2:
            table["method"] = [
                f"{arm}: {method}" for arm, method in table[["arm", "method"]].values
            ]
        return table.drop(columns="arm").set_index("method").rename_axis(None)

    def _report(self) -> Report:
        design, frame, tables, notes = self._design, self.to_frame(), {}, []
        ends = interval_names(0.95)
        for arm, (_, rows) in zip(self._arms, frame.groupby(pd.factorize(frame["arm"])[0])):
            rows = rows.set_index("statistic")
            table = rows[["observed", "predicted", *ends]]
            verdict = np.where(rows["prob_above"] > 0.5, "model too high", "model too low")
            tables[f"{design.treatment} = {arm.label}"] = table.rename(columns=ends).assign(
                **{"P(>observed)": rows["prob_above"], "": np.where(rows["misfit"], verdict, "")}
            )
        title = effect_label(design)
        tables[title[0].upper() + title[1:]] = self._effect_table().rename(columns=ends)
        if missed := [s for s in _STATISTICS if s in set(frame["statistic"][frame["misfit"]])]:
            notes.append(
                f"The model does not reproduce: {', '.join(missed)}. Finite-sample quantile and "
                "unit effects rest on the outcome's shape. Population effects do not."
            )
        else:
            notes.append("No statistic is far from what the model predicts.")
        if len(self.effects()) > 2 * (len(design.arms) - 1):
            notes.append("The last estimate has no model or prior. It corrects the population ATE.")
        if self._inequalities is not None and len(shares := self._inequalities):
            table = shares.set_index(["received", "outcome"]).rename(columns={"violated": ""})
            table[""] = np.where(shares["violated"], "negative", "")
            tables["Compliers' share, by received"] = table
            notes.append(describe_inequalities(shares))
        notes += Assignment.of(design).describe() + self._notes
        checked, observed = sum(arm.size for arm in self._arms), int(design.counts[0].sum())
        sample = f", at random from {observed:,}" if checked < observed else ""
        facts = {
            "Family": self._family.name,
            "Replications": f"{len(self._arms[0].replicated):,} of {checked:,} units{sample}",
        }
        return Report("Posterior predictive check", facts, tables, notes)
