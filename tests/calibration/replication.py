"""What every replication shares: its random numbers, and a fit whose warnings are counted."""

import warnings
import zlib

import numpy as np

import causalimpute as ci

CHAINS, DRAWS = 2, 500


def streams(name, replications):
    """Seeded by name, so that nobody chooses a seed and a short run begins the long one."""
    return (np.random.default_rng([zlib.crc32(name.encode()), i]) for i in range(replications))


def fit(model, rng, sampler="auto"):
    """The results, and whether they came with a ConvergenceWarning. Such fits are kept."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("error")
        warnings.simplefilter("always", ci.ConvergenceWarning)
        res = model.fit(DRAWS, CHAINS, sampler=sampler, random_seed=rng, progressbar=False)
    return res, bool(caught)
