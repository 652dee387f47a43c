"""The former name of `GaussianSums`, until its last users have moved."""

from causalimpute.imputation.sums import GaussianSums, split_total

__all__ = ["Totals", "split_total"]


class Totals(GaussianSums):
    def __init__(self, model, seed):
        super().__init__(model, model.linear, getattr(model.linear, "sigma", None), seed)
