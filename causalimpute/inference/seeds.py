"""The seed of a fit, which differs between data sets even under one `random_seed`."""

import numpy as np

from causalimpute.spec import Spec

_STEPS = 1000  # to which a statistic of size 1 is rounded: far coarser than single precision


def seed_for(spec: Spec, seed: int) -> int:
    """Mix `seed` with a fingerprint of the outcomes, so that two fits' errors are independent.

    The fingerprint is the arms' sizes, and standardised differences of their means and variances.
    Priors, the order of rows, dtypes, units and partitions leave those as they are.
    """
    regression = spec.regressions[0]
    counts, response = regression.counts, regression.factors[:, :, -1]
    means, squares = response[:, 0] / np.sqrt(counts), np.sum(response[:, 1:] ** 2, axis=1)
    between = counts * (means - counts @ means / counts.sum()) ** 2
    total = squares.sum() + between.sum()
    statistics = np.zeros(2 * len(counts))
    if total > 1e-26 * counts @ means**2:  # or else the outcome is constant
        shares = np.concatenate([np.sqrt(between / total), squares / total - counts / counts.sum()])
        statistics = np.arcsinh(np.sqrt(counts.sum()) * shares)
    # The offset keeps round numbers, such as zero, away from the edges of the steps.
    rounded = np.floor(_STEPS * statistics + 1 / np.pi).astype(np.int64) % 2**32
    mixed = np.random.SeedSequence([seed, *counts.tolist(), *rounded.tolist()])
    return int(mixed.generate_state(1, np.uint64)[0] >> 1)
