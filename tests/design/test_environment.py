"""Settings and streams that come from outside the call."""

import io
import sys

import pytest

import causalimpute as ci
from causalimpute import parallel


@pytest.mark.parametrize("setting", ["auto", "0", "-1", "2.5"])
def test_a_bad_number_of_threads_is_refused(monkeypatch, setting):
    monkeypatch.setenv("CAUSALIMPUTE_THREADS", setting)
    with pytest.raises(ci.CausalImputeError, match="CAUSALIMPUTE_THREADS is a whole number"):
        ci.Model("y ~ treat", ci.simulate(20, random_seed=1))


@pytest.mark.parametrize("terminal", [False, True])
def test_a_bar_shows_only_on_a_terminal(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(parallel, "_PATIENCE", 0)
    parallel.map_threads(abs, range(3), "Working")
    assert ("Working" in stream.getvalue()) == terminal


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 10**10}, "past the limit"),
        ({"covariates": 10**9}, "past the limit"),
        ({"effect": float("inf")}, "effect must be finite"),
        ({"sigma": "1"}, "sigma must be a number"),
    ],
)
def test_simulate_refuses_before_it_draws(arguments, message):
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.simulate(**arguments)
