from dataclasses import replace

import numpy as np
import pytest

from tests.calibration import designs, scenarios, study
from tests.calibration.coverage import simulate_coverage, simulate_trial
from tests.monte_carlo import SIGMAS, assert_rate


@pytest.mark.parametrize(
    "scenario",
    [scenarios.GAUSSIAN[0], scenarios.VARYING[1], scenarios.CLUSTERED[0]],
    ids=lambda scenario: scenario.name,
)
def test_intervals_cover(scenario):
    hits, _ = simulate_coverage(scenario, 100)
    for name, column in hits.items():
        if name == "Unit effects":  # shares of many units, which vary less than single hits
            assert abs(column.mean() - 0.95) <= SIGMAS * column.sem()
        else:
            assert_rate(column, 0.95)


@pytest.mark.parametrize(
    ("scenario", "estimand"),
    [(scenarios.CLUSTERED[1], "Population ATE"), (scenarios.WRONG_RHO[1], "Unit effects")],
    ids=["clusters ignored", "rho too high"],
)
def test_a_false_assumption_is_found(scenario, estimand):
    hits, _ = simulate_coverage(scenario, 30)
    with pytest.raises(AssertionError):
        assert_rate(hits[estimand], 0.95)


@pytest.mark.parametrize(
    "trials",
    [designs.MISDESCRIBED, designs.MIXED, designs.QUANTILES],
    ids=["listed", "mixed", "qte"],
)
def test_population_intervals_cover_under_wrong_models(trials):
    """The model's own intervals cover about 60% of the first set, and under 30% in some rows."""
    hits = np.array([simulate_trial(trial, 15)["covers"] for trial in trials])
    assert_rate(hits, 0.95)
    assert hits.sum(axis=1).min() >= 10  # a right row fails this once in 19,000


def test_the_study_prints_a_named_section(monkeypatch, capsys):
    short = replace(scenarios.CLUSTERED[0], replications=2)
    monkeypatch.setitem(study.SECTIONS, "clusters", lambda: study.coverage_rows([short]))
    study.main(["clusters"])
    title, _, header, _, row, _ = capsys.readouterr().out.splitlines()
    assert title.startswith("## clusters")
    assert row.startswith(r"| 8 clusters | `y ~ treat + (1 \| cluster)` | 2 |")
    assert row.count(" | ") == header.count(" | ")
