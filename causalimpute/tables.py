"""Effects from several fits, side by side."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import pandas as pd

from causalimpute.display.canvas import plain
from causalimpute.display.estimates import plot_side_by_side
from causalimpute.display.report import Report, Reported, format_number
from causalimpute.effects.contrasts import mean_label
from causalimpute.estimate import Estimate
from causalimpute.exceptions import CausalImputeError, check_choice, check_coverage
from causalimpute.fitted import Fitted
from causalimpute.imputation import Imputation

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_ESTIMANDS = ("ate", "att", "atc", "ratio", "lift", "odds_ratio", "cace")
_MOST_COLUMNS = 5


def table(
    models: Mapping[Any, Any], estimand: str | Callable[[Any], Estimate] = "ate", prob: float = 0.95
) -> Table:
    """Effects side by side, for any models and outcomes.

    Parameters
    ----------
    models
        By name, each a `Results`, an `Imputation`, or an `Estimate` to show as it is.
    estimand
        A method by name, as ``"lift"``, or a function such as ``lambda res: res.ate(by="sex")``.
    prob
        What each interval holds.

    Examples
    --------
    >>> formulas = {"Plain": "re78 ~ treat", "Adjusted": "re78 ~ treat * (age + educ)"}
    >>> fits = {name: ci.Model(f, nsw).fit(random_seed=1) for name, f in formulas.items()}
    >>> ci.table(fits).to_frame()["mean"].round(-2).tolist()
    [1800.0, 1600.0]
    """
    if not isinstance(models, Mapping) or not models:
        raise CausalImputeError('table needs fits by name, as {"plain": res1, "adjusted": res2}.')
    if not callable(estimand):
        check_choice("estimand", estimand, _ESTIMANDS)
        estimand = methodcaller(estimand)
    prob = check_coverage(prob)
    return Table({name: _entry(name, fit, estimand) for name, fit in models.items()}, prob)


@dataclass(frozen=True)
class _Entry:
    effect: Estimate
    about: dict[str, Any]  # what is known of the fit
    notes: list[str]


def _entry(name: Any, source: Any, estimand: Callable[[Any], Estimate]) -> _Entry:
    if isinstance(source, Estimate):
        return _Entry(source, {}, source.notes)
    if not isinstance(source, Fitted | Imputation):
        raise CausalImputeError(
            f"{name!r} must be the Results of Model.fit(), an Imputation or an Estimate; got "
            f"{type(source).__name__}."
        )
    about, notes = {}, list[str]()
    if isinstance(source, Fitted):
        source, design = source.noting(notes), source.outcome_model.design
        control = source.arm_means().sel(arm=design.arms[0]).to_frame().iloc[0]
        about = {
            "outcome": mean_label(design),
            "control_mean": control.get("median", control["mean"]),
            "units": design.size,
        }
    try:
        effect = estimand(source)
    except CausalImputeError as error:
        raise CausalImputeError(f"For {name!r}: {error}") from None
    if not isinstance(effect, Estimate):
        raise CausalImputeError(
            "estimand must return an Estimate, as lambda res: res.att(); got "
            f"{type(effect).__name__}."
        )
    return _Entry(effect, about, list(dict.fromkeys(effect.notes + notes)))


class Table(Reported):
    """Effects side by side. Made by `table`.

    It prints a column for each fit, or a row for each if there are more than five.
    """

    def __init__(self, entries: dict[Any, _Entry], prob: float) -> None:
        self._entries, self._prob = entries, prob

    def to_frame(self) -> pd.DataFrame:
        """A row for each ``model`` and ``estimand``, with the columns of `Estimate.to_frame`.

        A `Results` also gives its ``outcome``, ``control_mean`` and ``units``.
        """
        frames = []
        for name, entry in self._entries.items():
            frame = entry.effect.to_frame(self._prob).reset_index(drop=True)
            frame.insert(0, "estimand", _labels(entry.effect))
            frame.insert(0, "model", [name] * len(frame))
            notes = {"note": " ".join(entry.notes)} if entry.notes else {}
            frames.append(frame.assign(**entry.about, **notes))
        return pd.concat(frames, ignore_index=True)

    def plot(self, ax: Axes | None = None) -> Axes | Figure:
        """A forest of the effects. Those in different units get panels of their own."""
        panels: dict[tuple[str, float | None, str], list[pd.DataFrame]] = {}
        names = dict.fromkeys(entry.effect.name for entry in self._entries.values())
        for name, entry in self._entries.items():
            effect = entry.effect
            rows = [plain(name)]
            if effect.coords:
                rows = [f"{plain(name)}: {label}" for label in _elements(effect)]
            # Lifts and ratios have no units, so those of all outcomes share an axis.
            label = {"log": "ratio", "percent": "lift"}.get(effect.scale, effect.axis_label)
            frame = effect.to_frame(self._prob).set_axis(rows)
            panels.setdefault((label, effect.null, effect.scale), []).append(frame)
        return plot_side_by_side(panels, "; ".join(names), self._prob, ax)

    def _report(self) -> Report:
        columns = [self._cells(entry) for entry in self._entries.values()]
        # The rows of effects come before those that describe the fits.
        rows = sorted(dict.fromkeys(k for c in columns for k in c), key=lambda key: not key[0])
        cells = pd.DataFrame(
            [[column.get(row, "") for column in columns] for row in rows],
            [label for _, label in rows],
            [plain(name) for name in self._entries],
        )
        cells = cells.T if len(columns) > _MOST_COLUMNS else cells
        cells.attrs["numbers"] = True
        notes = ["Posterior means and SDs, with equal-tailed intervals."]
        said = [(name, note) for name, entry in self._entries.items() for note in entry.notes]
        for note in dict.fromkeys(note for _, note in said):
            notes.append(f"{', '.join(plain(n) for n, own in said if own == note)}: {note}")
        return Report("Treatment effects", tables={"": cells}, notes=notes)

    def _cells(self, entry: _Entry) -> dict[tuple[str, str], str]:
        """A fit's text, by the estimand that it belongs to and the name of its row."""
        effect, cells = entry.effect, dict[tuple[str, str], str]()
        factor, sign = (100, "%") if effect.relative else (1, "")
        for label, row in zip(_labels(effect), effect.table(self._prob).to_dict("records")):
            stable = not math.isnan(row["mean"])
            lower, upper = (row[end] for end in row if end.endswith("%"))
            unit = factor * (row["sd"] if stable else upper - lower)
            centre, sd, lower, upper = (
                format_number(factor * value, unit) + sign
                for value in (row["mean" if stable else "median"], row["sd"], lower, upper)
            )
            marks = " (median)" * (not stable) + " (model)" * (row.get("source") == "model")
            own = {label: centre + marks, "SD": sd * stable}
            own[f"{100 * self._prob:g}% interval"] = f"({lower}, {upper})"
            own |= {name: f"{row[name]:.3f}" for name in row if name.startswith("P(")}
            cells |= {(label, name): text for name, text in own.items()}
        if entry.about:
            cells["", "Outcome"] = entry.about["outcome"]
            cells["", "Control mean"] = format_number(entry.about["control_mean"])
            cells["", "Units"] = f"{entry.about['units']:,}"
        return cells


def _elements(effect: Estimate) -> list[str]:
    """Each element's labels, as "arm = small, sex = f"."""
    index = effect.mean.index
    return [
        ", ".join(f"{name} = {plain(part)}" for name, part in zip(index.names, parts))
        for parts in index.to_frame().itertuples(index=False, name=None)
    ]


def _labels(effect: Estimate) -> list[str]:
    if not effect.coords:
        return [effect.name]
    return [f"{effect.name}: {element}" for element in _elements(effect)]
