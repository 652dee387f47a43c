"""The estimands that an analysis follows, and the tidy table of their summaries."""

import inspect
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from operator import length_hint, methodcaller
from typing import Any

import numpy as np
import pandas as pd

from causalimpute.arrays import Array
from causalimpute.display.canvas import plain
from causalimpute.estimate import Estimate
from causalimpute.exceptions import CausalImputeError, unknown
from causalimpute.fitted import Fitted
from causalimpute.imputation import Imputation

type Source = Fitted | Imputation

MAX_KEPT_VALUES = 250_000_000
MAX_RHOS = 10_000
SUMMARIES = ["mean", "sd", "lower", "upper", "prob_above"]
_OF_ANY_TARGET = ("ate", "cace", "att", "atc", "ratio", "lift", "odds_ratio", "arm_means", "qte")
_MOST_TABLES = 12
_FINITE_SAMPLE = ("share_above", "shares")


@dataclass(frozen=True)
class Element:
    """One number of an estimand, such as one arm's effect at one quantile."""

    label: str
    name: str  # of the whole estimand
    coords: Mapping[str, Any]
    example: Estimate  # the whole estimand under one setting
    function: Callable[[Any], Estimate]
    column: int

    def draws(self, source: Source) -> Array:
        return self.function(source).columns[:, self.column]

    def across(self, settings: pd.Index, draws: Array, curve: bool = False) -> Estimate:
        """From draws (settings, draws). It plots as rows, or as a `curve` along the first level."""
        dim = "x" if curve and len(settings.unique(0)) > 1 else "group"
        like = self.example
        return Estimate(
            draws.T,
            like.chains,
            self.label,
            {dim: settings},
            like.axis_label,
            like.null,
            relative=like.relative,
            long_tailed=like.long_tailed,
        )


class Estimands:
    """What the user asked for, tried once on `example` so that a mistake is refused at once."""

    def __init__(self, asked: Any, example: Source) -> None:
        pairs: list[tuple[Any, Any]] = [(None, asked)]
        if isinstance(asked, Mapping):
            pairs = list(asked.items())
        elif isinstance(asked, list | tuple):
            pairs = [(None, entry) for entry in asked]
        if not pairs:
            raise CausalImputeError('estimands is empty. Name one, as estimands="ate".')
        self._functions = [_function(entry, example) for _, entry in pairs]
        self.elements: list[Element] = []
        estimates = [function(example) for function in self._functions]
        for (key, _), function, estimate in zip(pairs, self._functions, estimates):
            if not isinstance(estimate, Estimate):
                raise CausalImputeError(
                    f"A function of one argument gets the {type(example).__name__} and must return "
                    f"an Estimate, as lambda x: x.att(); got {type(estimate).__name__}."
                )
            name = _short_name(estimate, example) if key is None else str(key)
            if any(name == element.name for element in self.elements):
                raise CausalImputeError(
                    f"Two estimands are both called {name!r}. Name them in a dict, as "
                    "estimands={'first': ..., 'second': ...}."
                )
            self.elements += _elements(name, estimate, function)
        self.first = _rows(estimates)

    def draws(self, source: Source) -> Array:
        """(elements, draws)."""
        return _rows([function(source) for function in self._functions])

    def check_room(self, points: int) -> None:
        if points * self.first.size > MAX_KEPT_VALUES:
            raise CausalImputeError(
                f"{points:,} settings of {len(self.elements):,} estimands with "
                f"{self.first.shape[1]:,} draws each is past the limit of {MAX_KEPT_VALUES:,} "
                "values. Ask for fewer, or keep fewer draws with thin()."
            )

    def find(self, label: Any) -> list[int]:
        """The elements with this label, or all of the estimand with this name, or all."""
        everything = list(enumerate(self.elements))
        found = [i for i, e in everything if label is None or label in (e.label, e.name)]
        wanted = str(label).casefold()
        found = found or [i for i, e in everything if wanted == e.name.casefold()]
        if not found:
            raise unknown("estimand", label, [element.label for element in self.elements])
        return found

    def frame(self, settings: pd.DataFrame, draws: Array, prob: float) -> pd.DataFrame:
        """A row for each setting and element, from draws (settings, elements, draws)."""
        frames = [
            element.across(pd.RangeIndex(len(settings)), draws[:, i]).to_frame(prob)
            for i, element in enumerate(self.elements)
        ]
        summaries = pd.concat(frames).sort_index(kind="stable").reset_index(drop=True)
        summaries = summaries.reindex(columns=["median"] * ("median" in summaries) + SUMMARIES)
        count = len(self.elements)
        columns = {name: column.to_numpy().repeat(count) for name, column in settings.items()}
        columns["estimand"] = [e.label for e in self.elements] * len(settings)
        for dim in dict.fromkeys(dim for e in self.elements for dim in e.coords):
            columns[dim] = [e.coords.get(dim) for e in self.elements] * len(settings)
        return pd.DataFrame(columns).assign(**_blank_failures(summaries))

    def tables(self, settings: pd.Index, draws: Array) -> tuple[dict[str, pd.DataFrame], list[str]]:
        """The same draws as a report shows them, a table for each element; and notes."""
        shown = [
            e.across(settings, draws[:, i]) for i, e in enumerate(self.elements[:_MOST_TABLES])
        ]
        notes = list(dict.fromkeys(note for estimate in shown for note in estimate.notes))
        if hidden := len(self.elements) - len(shown):
            notes.append(f"{hidden:,} more estimands are in to_frame().")
        return {estimate.name: _blank_failures(estimate.table()) for estimate in shown}, notes


def _blank_failures(table: pd.DataFrame) -> pd.DataFrame:
    """Blank the rows with no mean or median, as of a failed fit, whose probability would be 0."""
    return table.where(table.filter(["mean", "median"]).notna().any(axis=1))


def _rows(estimates: list[Estimate]) -> Array:
    return np.concatenate([estimate.columns.T for estimate in estimates])


def _function(entry: Any, example: Source) -> Callable[[Any], Estimate]:
    if isinstance(entry, str):
        if (name := entry.casefold()) not in (*_OF_ANY_TARGET, *_FINITE_SAMPLE):
            raise unknown("estimand", entry, (*_OF_ANY_TARGET, *_FINITE_SAMPLE))
        function, finite_sample = methodcaller(name), name in _FINITE_SAMPLE
    elif not callable(entry):
        raise CausalImputeError(
            'An estimand is a name such as "ate", a function f(y0, y1), or a function such as '
            f"lambda imp: imp.qte(0.5); got {type(entry).__name__}."
        )
    elif finite_sample := _required_arguments(entry) == 2:
        function = methodcaller("estimand", entry)
    else:
        return entry
    if finite_sample and not isinstance(example, Imputation):
        raise CausalImputeError(
            f"The estimand {getattr(entry, '__name__', entry)!r} is a function of the completed "
            "table, so it depends on rho. Pass one, as rho=0.5."
        )
    return function


def _required_arguments(function: Callable[..., Any]) -> int:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # some built-in callables have no signature
        return 1
    return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in parameters)


def _short_name(estimate: Estimate, source: Source) -> str:
    """The estimate's name without the rho, which varies."""
    if not isinstance(source, Imputation):
        return estimate.name
    return estimate.name.replace(f" ({source.assumption})", "").removeprefix("Finite-sample ")


def _elements(name: str, estimate: Estimate, function: Callable[[Any], Estimate]) -> list[Element]:
    elements = []
    for column, labels in enumerate(itertools.product(*estimate.coords.values())):
        shown = ", ".join(map(plain, labels))
        label, coords = f"{name} [{shown}]" if labels else name, dict(zip(estimate.coords, labels))
        elements.append(Element(label, name, coords, estimate, function, column))
    return elements


def check_rhos(name: str, rhos: Any) -> Array:
    """One correlation or several, in rising order. `impute` checks their range."""
    if (count := length_hint(rhos)) > MAX_RHOS:
        raise CausalImputeError(f"{name} has {count:,} values, past the limit of {MAX_RHOS:,}.")
    values = np.atleast_1d(np.array(list(rhos) if isinstance(rhos, range | set) else rhos, object))
    numbers = (int, float, np.integer, np.floating)
    if values.ndim > 1 or not len(values) or not all(isinstance(v, numbers) for v in values):
        raise CausalImputeError(f"{name} holds correlations, as [0, 0.5, 1]; got {rhos!r}.")
    return np.unique(values.astype(float))
