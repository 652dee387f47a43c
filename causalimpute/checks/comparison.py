"""Which model best predicts the observed outcomes, and what each says of the effect."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalimpute.checks.loo import loo, rank
from causalimpute.design import Design
from causalimpute.display.comparison import plot_comparison
from causalimpute.display.report import Report, Reported, interval_names
from causalimpute.effects.contrasts import effect_label
from causalimpute.exceptions import CausalImputeError, listing
from causalimpute.fitted import Fitted
from causalimpute.inference.convergence import require_draws
from causalimpute.outcome_model import OutcomeModel

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def compare(models: Mapping[Any, Fitted]) -> Comparison:
    """Rank fitted models by leave-one-out prediction (PSIS-LOO), with each one's effect.

    No comparison can choose rho: it is not in the likelihood, so every rho predicts alike.

    Parameters
    ----------
    models
        Two or more `Results` by name, fitted to the same rows and the same outcome.

    Examples
    --------
    >>> fits = {
    ...     variance: ci.Model("re78 ~ treat", nsw, variance=variance).fit(random_seed=1)
    ...     for variance in ("separate", "pooled")
    ... }
    >>> ci.compare(fits).to_frame()["effect"].round(-2).tolist()
    [1800.0, 1800.0]
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise CausalImputeError(
            'compare needs two or more fits by name, as {"plain": res1, "adjusted": res2}.'
        )
    for name, results in models.items():
        if not isinstance(results, Fitted):
            raise CausalImputeError(
                f"{name!r} must be the Results of Model.fit(); got {type(results).__name__}. "
                "No comparison can choose rho, so it takes no Imputation."
            )
        require_draws(results.outcome_model, "Cross-validation")
    first, *others = models
    for name in others:
        _refuse_other_data(
            f"{first!r} and {name!r}",
            models[first].outcome_model.design,
            models[name].outcome_model.design,
        )
    return Comparison(models)


def _refuse_other_data(names: str, one: Design, other: Design) -> None:
    if one.received != other.received:
        raise CausalImputeError(
            f"{names} differ in received=. With it a model predicts take-up as well as the "
            "outcome, so their densities are not on one scale. Give both the same."
        )
    seen = [~np.isnan(design.rows.y) for design in (one, other)]
    labels = [design.rows.data.index[kept] for design, kept in zip((one, other), seen)]
    if not labels[0].equals(labels[1]):
        raise CausalImputeError(
            f"{names} were fitted to different rows ({len(labels[0]):,} and {len(labels[1]):,} "
            "with an outcome), so their predictions cannot be compared. Fit both to one frame in "
            "one order, first dropping every row that either model would drop."
        )
    if not np.array_equal(one.rows.sizes[seen[0]], other.rows.sizes[seen[1]]):
        raise CausalImputeError(
            f"{names} count different units in their rows. Give both the same weights= or trials=."
        )
    y, other_y = one.rows.recorded[seen[0]], other.rows.recorded[seen[1]]
    if np.abs(y - other_y).max() > 1e-9 * np.ptp(y):
        raise CausalImputeError(
            f"{names} have different outcomes ({one.outcome} and {other.outcome}, whose values "
            "differ), so their densities are not on one scale. Fit both to the same rows and the "
            'outcome as it is; family="lognormal" takes the place of a logarithm.'
        )


class Comparison(Reported):
    """Models ranked by leave-one-out prediction, best first. Made by `compare`."""

    def __init__(self, models: Mapping[Any, Fitted]) -> None:
        self._models = dict(models)
        self._effects = {name: results.ate() for name, results in models.items()}
        self._ranking = rank([loo(results.outcome_model) for results in models.values()])
        names = list(models)
        self._ranking.insert(0, "model", [names[i] for i in self._ranking.index])
        self._ranking["scores"] = [_scores(models[n].outcome_model) for n in self._ranking["model"]]

    def to_frame(self, prob: float = 0.95) -> pd.DataFrame:
        """A row for each ``model``, and with several arms for each ``contrast``.

        ``rank``, ``elpd``, ``se``, ``p``, ``elpd_diff``, ``dse`` and the stacking ``weight`` are
        as in ArviZ. ``high_k`` counts the units whose Pareto k is too high, and ``scores`` says
        whether the model gives the outcomes densities, probabilities or both. ``effect``, ``sd``,
        ``lower`` and ``upper`` describe the population ATE.
        """
        rows = []
        for ranking in self._ranking.to_dict("records"):
            control, *arms = self._models[ranking["model"]].outcome_model.design.arms
            effects = self._effects[ranking["model"]].to_frame(prob)
            for arm, effect in zip(arms, effects.rename(columns={"mean": "effect"}).iloc):
                rows.append({**ranking, "contrast": f"{arm} vs {control}", **effect})
        return pd.DataFrame(rows)

    def plot(self, *, prob: float = 0.95) -> Figure:
        """Each model's shortfall from the best, beside its effect."""
        caveat = "Mixes densities with probabilities" if self._mixed else ""
        ranking = self._ranking.set_index("model")
        return plot_comparison(ranking, self._effect_table(prob), self._label, caveat, prob)

    @property
    def _mixed(self) -> bool:
        return self._ranking["scores"].nunique() > 1

    @property
    def _label(self) -> str:
        return effect_label(next(iter(self._models.values())).outcome_model.design)

    def _effect_table(self, prob: float) -> pd.DataFrame:
        frame = self.to_frame(prob).rename(columns={"effect": "mean"})
        index = ["model", "contrast"] if frame["contrast"].nunique() > 1 else "model"
        return frame.set_index(index)[["mean", "sd", "lower", "upper"]]

    def _report(self) -> Report:
        ranking = self._ranking.set_index("model")
        shown = ranking[["elpd", "elpd_diff", "dse", "p", "weight"]].rename(columns={"p": "p_loo"})
        effects = self._effect_table(0.95).rename(columns=interval_names(0.95))
        tables = {"Prediction": shown, "Population ATE": effects}
        notes = ["A higher elpd is better. dse is the standard error of the gap to the best."]
        gap = -ranking["elpd_diff"].iloc[1:]
        if len(close := gap.index[gap < np.maximum(2 * ranking["dse"].iloc[1:], 4)]):
            notes.append(f"Too close to tell from the best: {listing(close)}.")
        if self._mixed:
            kinds = "; ".join(f"{name}: {kind}" for name, kind in ranking["scores"].items())
            notes.append(
                f"The models score the outcomes differently ({kinds}). A density changes with the "
                "outcome's units and a probability does not, so neither the gap nor the order "
                "between such models can be trusted. Judge them with check()."
            )
        if counts := [f"{name}: {count:,}" for name, count in ranking["high_k"].items() if count]:
            notes.append(
                f"Some units have too high a Pareto k ({'; '.join(counts)}). They sway the fit and "
                "make its elpd optimistic; a family with heavier tails may suit them."
            )
        if any(results.outcome_model.design.groupings for results in self._models.values()):
            notes.append("One unit is left out at a time, so this says little about new groups.")
        notes.append("No comparison can choose rho: every rho predicts the observed data alike.")
        return Report(f"Leave-one-out comparison: {self._label}", tables=tables, notes=notes)


def _scores(model: OutcomeModel) -> str:
    """What the likelihood gives the observed outcomes."""
    family = model.family
    if family.ranks is not None:
        return "ranks" if family.ranks.is_point.any() else "probabilities"
    if family.jumps and not family.in_support(np.array([0.5]))[0]:
        return "probabilities"
    at_zero = family.jumps and (model.design.rows.y == 0).any()
    return "densities, and a probability at zero" if at_zero else "densities"
