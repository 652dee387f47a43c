"""Data to try things on: one real experiment, and simulated ones with the answers known."""

from causalimpute.datasets.bundled import load_dataset
from causalimpute.datasets.simulation import simulate

__all__ = ["load_dataset", "simulate"]
