"""The benchmark: `python -m tests.benchmarks [SECTION ...]`, from the top of the checkout."""

import argparse

from tests.benchmarks import (
    calls,
    families,
    model_free,
    noncompliance,
    partitioned,
    peers,
    sensitivity,
    shapes,
)

SECTIONS = {
    "nsw": peers.nsw,
    "large": peers.large_gaussian,
    "glm": peers.large_glm,
    "first-fits": peers.first_fits,
    "ab-test": peers.binary_ab_test,
    "sensitivity": lambda: [
        *sensitivity.prior_scenarios(peers.bambi_at_its_best("nsw")["seconds"]),
        *sensitivity.rho_curve(),
        *sensitivity.no_cost_per_row(),
    ],
    "model-free": lambda: [
        *model_free.randomization(),
        *model_free.matching(),
        *model_free.small_matching(),
    ],
    "dask": partitioned.partitioned,
    "dask-binary": lambda: partitioned.partitioned(binary=True),
    "dask-binary-50m": lambda: partitioned.partitioned(50_000_000, repeat=1, binary=True),
    "imputation": families.imputation,
    "hurdle": families.hurdle,
    "repeated-rows": families.repeated_rows,
    "shapes": shapes.learnt_shapes,
    "noncompliance": noncompliance.mixture,
    "calls-small": lambda: calls.other_calls(1000),
    "calls-large": lambda: calls.other_calls(200_000),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", choices=list(SECTIONS), help="all by default")
    for section in parser.parse_args().sections or SECTIONS:
        print(f"\n## {section}\n")
        if rows := SECTIONS[section]():
            print("\n| Work | Ours | Peer | Its time | Ratio | Target |\n|---|--:|---|--:|--:|--:|")
        for work, ours, peer, theirs, target in rows:
            missed = "" if theirs / ours >= target else ", missed"
            print(
                f"| {work} | {ours:.3g} s | {peer} | {theirs:.3g} s "
                f"| {theirs / ours:.3g}x | {target:.2g}x{missed} |"
            )
