"""Models written twice: as priors for the package, and in SciPy to draw parameters and data."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special, stats

import causalimpute as ci
from tests.experiments import FAMILIES, quantile, scipy_distribution

RHO = 0.6
# Unequal and off zero, so that a prior on the wrong coefficient shows.
NORMALS = {"Intercept": (0.5, 0.5), "treat": (0.2, 0.4), "slopes": (0.1, 0.3)}
SIGMA_SCALE, GROUP_SD_SCALE = 0.5, 0.4
NU_SHAPE, NU_RATE = 2.0, 0.2


@dataclass(frozen=True)
class Generative:
    """Parameters are dicts named as in `Results.idata`, with or without a leading axis of draws."""

    family: str = "gaussian"
    sampler: str = "direct"
    units: int = 20
    interaction: bool = True
    clusters: int = 0
    variance: str = "separate"

    @property
    def formula(self):
        fixed = "y ~ treat * x" if self.interaction else "y ~ treat + x"
        return fixed + (" + (1 | cluster)" if self.clusters else "")

    @property
    def _hurdle(self):
        return self.family.startswith("hurdle")

    @property
    def _scaled(self):
        return self.family not in ("bernoulli", "poisson")

    @property
    def _cluster_arms(self):
        return (np.arange(self.clusters) < 0.4 * self.clusters).astype(int)

    def _cluster_sd(self, p, arm):
        return p["group1_sd"].take(arm, axis=-1, mode="wrap")

    def model(self, data):
        normals = {key: ci.Prior("Normal", mu=mu, sigma=sd) for key, (mu, sd) in NORMALS.items()}
        priors = dict(normals)
        if self._scaled:
            priors["sigma"] = ci.Prior("Exponential", scale=SIGMA_SCALE)
        if self.family == "student_t":
            priors["nu"] = ci.Prior("Gamma", alpha=NU_SHAPE, beta=NU_RATE)
        if self._hurdle:
            priors["hurdle"] = normals
        if self.clusters:
            priors["group_sd"] = ci.Prior("Exponential", scale=GROUP_SD_SCALE)
        with warnings.catch_warnings():  # these priors are meant to be on the log odds
            warnings.filterwarnings("ignore", ".*on the log-odds scale", ci.CausalImputeWarning)
            return ci.Model(
                self.formula, data, family=self.family, variance=self.variance, priors=priors
            )

    def draw_parameters(self, rng):
        keys = ["Intercept", "treat"] + ["slopes"] * (1 + self.interaction)
        mu, sd = np.array([NORMALS[key] for key in keys]).T
        p = {"beta": rng.normal(mu, sd)}
        if self._scaled:
            p["sigma"] = rng.exponential(SIGMA_SCALE, 1 if self.variance == "pooled" else 2)
        if self.family == "student_t":
            nu = stats.gamma(NU_SHAPE, scale=1 / NU_RATE)
            p["nu"] = nu.ppf(rng.uniform(nu.cdf(1), 1, 1))
        if self._hurdle:
            p["hurdle_beta"] = rng.normal(mu, sd)
        if self.clusters:
            p["group1_sd"] = rng.exponential(GROUP_SD_SCALE, 1 if self.variance == "pooled" else 2)
            p["group1_effect"] = rng.normal(0, self._cluster_sd(p, self._cluster_arms))
        return p

    def draw_data(self, p, rng):
        """Two units or clusters in five are treated. Unit 0 is one of them, and the last is not."""
        size = self.clusters or self.units
        cluster = np.arange(self.units) * size // self.units
        treat = (cluster < 0.4 * size).astype(int)
        data = pd.DataFrame({"treat": treat, "cluster": cluster, "x": rng.normal(3, 1, self.units)})
        scores = rng.multivariate_normal([0, 0], [[1, RHO], [RHO, 1]], self.units).T
        y0, y1 = (
            quantile(self.family, special.ndtr(scores[arm]), **self._arguments(p, data, arm))
            for arm in (0, 1)
        )
        return data.assign(y0=y0, y1=y1, y=np.where(treat, y1, y0))

    def conditional_ate(self, p, data):
        means = []
        for arm in (0, 1):
            outcome, chance = self._distribution(p, data, arm)
            means.append(np.mean(chance * outcome.mean(), axis=-1))
        return means[1] - means[0]

    def log_likelihood(self, p, data):
        outcome, chance = self._distribution(p, data, data.treat.to_numpy())
        y = data.y.to_numpy()
        terms = outcome.logpmf(y) if hasattr(outcome.dist, "pmf") else outcome.logpdf(y)
        if self._hurdle:
            terms = np.where(y > 0, terms + np.log(chance), np.log1p(-chance))
        return terms.sum(axis=-1)

    def _distribution(self, p, data, arm):
        """The outcome's distribution past any hurdle, and the chance of getting there."""
        arguments = self._arguments(p, data, arm)
        chance = special.expit(arguments.pop("gate")) if self._hurdle else 1.0
        return scipy_distribution(self.family, **arguments), chance

    def _arguments(self, p, data, arm):
        arm = np.broadcast_to(arm, self.units)
        # The priors are on the centred coefficients, though the package is given the raw x.
        x = data.x.to_numpy() - data.x.mean()
        columns = np.array([np.ones(self.units), arm, x, arm * x])[: 3 + self.interaction]
        arguments = {"eta": p["beta"] @ columns, "sigma": None, "nu": p.get("nu")}
        if self._scaled:
            arguments["sigma"] = p["sigma"].take(arm, axis=-1, mode="wrap")
        if self._hurdle:
            arguments["gate"] = p["hurdle_beta"] @ columns
        if self.clusters:
            # Under the other arm a cluster keeps its effect in units of that arm's SD.
            standard = p["group1_effect"] / self._cluster_sd(p, self._cluster_arms)
            arguments["eta"] += standard[..., data.cluster.to_numpy()] * self._cluster_sd(p, arm)
        return arguments


DIRECT = {
    "separate slopes and scales": Generative(),
    "shared slope, separate scales": Generative(interaction=False),
    "random intercept, 8 clusters": Generative(units=40, interaction=False, clusters=8),
}
NUTS = {family: Generative(family, "nuts", units=60) for family in FAMILIES}
GLM = {
    f"{family}, {units} units": Generative(family, "auto", units)
    for family in FAMILIES
    if family not in ("gaussian", "lognormal")
    # The larger size is enough for the polynomial to stand for the rows.
    for units in ((60,) if "hurdle" in family else (60, 500))
}
