"""The full calibration study, as the Markdown tables of docs/calibration.md."""

import argparse
import time
from functools import partial

import numpy as np
import pandas as pd

from tests.calibration import compliance, designs, generative, observational, scenarios, shapes
from tests.calibration.coverage import simulate_coverage, simulate_trial
from tests.calibration.ranks import simulate_ranks, uniformity
from tests.calibration.surveys import SURVEYS

TARGET = 93, 97


def rank_rows(models, replications):
    for name, model in models.items():
        ranks, warned = simulate_ranks(name, model, replications)
        adjusted = uniformity(ranks)
        yield {
            "Model": name,
            "Replications": f"{replications:,}",
            "Quantities": ranks.shape[1],
            "Least uniform": adjusted.idxmin(),
            "Adjusted p": f"{min(adjusted.min(), 1):.2g}",
            "In central 95%": f"{100 * np.mean(np.abs(ranks - 0.5) < 0.475):.1f}",
            "Warned": warned,
        }


def coverage_rows(chosen):
    for scenario in chosen:
        hits, warned = simulate_coverage(scenario, scenario.replications)
        yield {
            "Data": scenario.name,
            "Formula": f"`{scenario.formula}`",
            "Experiments": f"{len(hits):,}",
            **hits.mean().map(_percent),
            "Warned": warned,
        }


def trial_rows(trials, replications, review=False):
    for trial in trials:
        found = simulate_trial(trial, replications, review).mean()
        family = f", {trial.options['family']}" if "family" in trial.options else ""
        row = {
            "Data": trial.name,
            "Model": f"`{trial.formula}`{family}".replace(
                "(x + x1 + x2 + x3 + x4 + x5 + x6 + x7)", "(...)"
            ),
            "Covers": _percent(found["covers"]),
        }
        if review:
            row["Width"] = f"{found['width'] / found['model width']:.2f}"
            row["Misfit found"] = f"{100 * found['misfit']:.1f}"
        yield row


def observational_rows(studies, replications):
    for study in studies:
        found = observational.simulate_study(study, replications).groupby("estimand", sort=False)
        given = study.options.get("propensity", "known")
        yield {
            "Data": study.name,
            "Formula": f"`{study.formula}`",
            "Propensity": f"`{given}`",
            **found["covers"].mean().rename(str.upper).map(_percent),
            "ATT's bias": f"{found['error'].mean()['att']:z.2f}",
            "ATE has a caveat": f"{100 * found['caveat'].mean()['ate']:.0f}",
        }


def targeting_rows(populations, replications):
    for population in populations:
        found = observational.simulate_targeting(population, replications).mean()
        yield {
            "Data": population.name,
            "Finds a gain in the top fifth": f"{100 * found['found']:.1f}",
            "Finds an average gain": f"{100 * found['found on average']:.1f}",
            "Covers": _percent(found["covers"]),
        }


def complier_rows(replications):
    for scenario in compliance.POPULATION:
        hits, widths = compliance.population_coverage(scenario, replications)
        yield {
            "Data": scenario.name,
            "Formula": f"`{scenario.formula}`",
            "Experiments": len(hits),
            "Covers": _percent(hits.mean()),
            "Median width": f"{np.median(widths):.2f}",
        }


def finite_complier_rows(replications):
    for family, compliers in compliance.FINITE_SAMPLE:
        hits, warned = compliance.finite_sample_coverage(family, compliers, replications)
        row = {"Family": family, "Comply": f"{compliers:.0%}", "Experiments": len(hits)}
        yield row | {"Covers": _percent(hits.mean()), "Warned": warned}


SECTIONS = {
    "misdescribed": partial(trial_rows, designs.MISDESCRIBED, 1000),
    "mixed": partial(trial_rows, designs.MIXED, 500),
    "small": partial(trial_rows, designs.SMALL, 500, review=True),
    "right": partial(trial_rows, designs.RIGHT, 500, review=True),
    "quantiles": partial(trial_rows, designs.QUANTILES, 500),
    "surveys": partial(trial_rows, SURVEYS, 400),
    "observational": partial(observational_rows, observational.STUDIES, 300),
    "targeting": partial(targeting_rows, observational.VARYING, 200),
    "glm": partial(rank_rows, generative.GLM, 200),
    "direct": partial(rank_rows, generative.DIRECT, 1000),
    "nuts": partial(rank_rows, generative.NUTS, 100),
    "gaussian": partial(coverage_rows, scenarios.GAUSSIAN),
    "varying": partial(coverage_rows, scenarios.VARYING),
    "clusters": partial(coverage_rows, scenarios.CLUSTERED + scenarios.VARYING_CLUSTERS),
    "rho": partial(coverage_rows, scenarios.WRONG_RHO),
    "misspecified": partial(coverage_rows, scenarios.MISSPECIFIED),
    "binary": partial(coverage_rows, scenarios.BINARY),
    "compliers": partial(complier_rows, 300),
    "finite-compliers": partial(finite_complier_rows, 200),
    "shapes": partial(shapes.finite_sample, 300),
    "ordinal": partial(shapes.ordinal, 300),
    "censored": partial(shapes.censored_population, 400),
    "censored-units": partial(shapes.censored_units, 200),
}


def markdown(rows):
    table = pd.DataFrame(rows, dtype=object).fillna("").astype(str)
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    # A formula's bar would end its cell.
    return "\n".join(f"| {' | '.join(c.replace('|', r'\|') for c in line)} |" for line in lines)


def _percent(share):
    percent = round(100 * share, 1)
    return f"{percent}" if TARGET[0] <= percent <= TARGET[1] else f"**{percent}**"


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS), help="all by default")
    for name in parser.parse_args(arguments).sections or SECTIONS:
        start = time.process_time()
        table = markdown(SECTIONS[name]())
        print(f"## {name} ({time.process_time() - start:.0f} CPU s)\n\n{table}\n", flush=True)


if __name__ == "__main__":
    main()
