"""The coefficients' priors as normal pseudo-observations, for the search for a mode.

Expectation propagation (Minka 2001) replaces each prior that is not normal by a "site": the normal
that acts most like it. It looks at the whole line, so it is not trapped near a heavy-tailed prior's
centre when the data are far away.
"""

import numpy as np
from scipy import special
from scipy.linalg import solve_triangular

from causalimpute import priors
from causalimpute.arrays import Array
from causalimpute.spec import Coefficients

RIDGE = 1e-3  # of the default prior: keeps the search finite under flat priors


class Sites:
    """A row `[design, target]` for each prior that is not normal. They start flat."""

    def __init__(self, coefficients: Coefficients) -> None:
        self._coefficients = coefficients
        self._sites = np.zeros((len(coefficients.other_than_normal), len(coefficients.mean) + 1))

    def prior_rows(self) -> Array:
        """The rows of the normal priors, of the sites, and of a faint copy of the default prior."""
        root, mean = self._coefficients.root, self._coefficients.mean
        ridge = RIDGE * np.column_stack([root, root @ mean])
        return np.vstack([self._coefficients.normal_rows, self._sites, ridge])

    def update(self, beta: Array, root: Array) -> None:
        """Given the posterior's mean and the R factor of its precision, under the present sites."""
        if not (others := self._coefficients.other_than_normal):
            return
        variance = np.sum(solve_triangular(root, np.eye(len(beta))) ** 2, axis=1)
        for site, j in zip(self._sites, others):
            # The cavity distribution is the posterior without this site.
            precision = max(1 / variance[j] - site[j] ** 2, 1e-12 / variance[j])
            centre = (beta[j] / variance[j] - site[j] * site[-1]) / precision
            mean, spread = _tilted_moments(self._coefficients.priors[j], centre, precision)
            added = max(1 / spread - precision, 1e-3 * precision)
            site[j] = np.sqrt(added)
            site[-1] = site[j] * (mean + precision * (mean - centre) / added)


def _tilted_moments(prior: priors.Prior, centre: float, precision: float) -> tuple[float, float]:
    """The mean and variance of the prior times a normal density, on a grid that covers both."""
    lower, upper = priors.support(prior)
    near_edge = np.geomspace(1e-6, 1, 20) / np.sqrt(precision)
    grid = centre + np.linspace(-6, 6, 49) / np.sqrt(precision)
    grid = np.concatenate([grid, priors.quantiles(prior), lower + near_edge, upper - near_edge])
    grid = np.unique(grid[(grid > lower) & (grid < upper)])
    height = priors.log_density(prior, grid) - precision * (grid - centre) ** 2 / 2
    gaps = np.diff(grid)
    width = np.minimum(np.append(gaps[0], gaps), np.append(gaps, gaps[-1]))
    mass = special.softmax(height + np.log(width))
    mean = mass @ grid
    return mean, mass @ ((grid - mean) ** 2 + width**2 / 12)
