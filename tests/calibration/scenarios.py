"""The experiments whose coverage is measured, and how each is analysed."""

from dataclasses import replace

from tests.calibration.coverage import Scenario
from tests.calibration.populations import Binary, Clustered, Continuous

SIZES = (30, 200, 2000)
INTERACTED, ADDITIVE = "y ~ treat * x", "y ~ treat + x"
MULTILEVEL = "y ~ treat + (1 | cluster)"

GAUSSIAN = [Scenario(f"{n:,} units", Continuous(n), INTERACTED) for n in SIZES]
VARYING = [
    Scenario(
        f"{n:,} units, strongly varying",
        Continuous(n, interaction=3.0),
        INTERACTED,
        averages_only=True,
    )
    for n in SIZES
]

CLUSTERED = [
    Scenario(f"{count} clusters", Clustered(count), formula, replications, averages_only=True)
    for count in (8, 40)
    for formula, replications in [(MULTILEVEL, 1000), ("y ~ treat", 200)]
]
VARYING_CLUSTERS = [
    Scenario(name, Clustered(20, treated, effect_sd=0.7), MULTILEVEL, 300, averages_only=True)
    for name, treated in [
        ("20 clusters, effects vary", 0.5),
        ("20 clusters, effects vary, 5 treated", 0.25),
    ]
]

WRONG_RHO = [
    Scenario(f"rho {true}, assumed {assumed}", Continuous(rho=true), INTERACTED, 200, assumed)
    for true, assumed in [(0.9, 0), (0.5, 1), (0, 0.9)]
]

MISSPECIFIED = [
    Scenario(name + label, replace(population, treated=treated), formula, 400)
    for name, population, formula in [
        ("skewed", Continuous(skewed=True), INTERACTED),
        ("SD grows with x", Continuous(fanning=0.5), INTERACTED),
        ("strongly varying", Continuous(interaction=3.0), ADDITIVE),
    ]
    for label, treated in [("", 0.5), (", 20% treated", 0.2)]
]

_OPPOSITE = "binary, opposite slopes, 20% treated", Binary(treated=0.2, slopes=(2, -1))
BINARY = [
    Scenario(name, population, formula, 200, averages_only=True)
    for name, population, formula in [
        ("binary", Binary(), INTERACTED),
        (*_OPPOSITE, ADDITIVE),
        (*_OPPOSITE, INTERACTED),
    ]
]
