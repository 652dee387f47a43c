"""What the data tell: a model's posterior, and every question that can be put to it."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from formulaic.utils.context import capture_context

from causalimpute.arrays import Array
from causalimpute.checks.arviz_groups import effect_variable, predictive_group, prior_group
from causalimpute.checks.compliers import Compliers
from causalimpute.checks.importance import Importance
from causalimpute.checks.predictive import Check
from causalimpute.display.report import Report, Reported
from causalimpute.effects import prediction
from causalimpute.effects.contrasts import arm_index, chosen_pair
from causalimpute.effects.precision import measured_noise
from causalimpute.estimate import Estimate
from causalimpute.exceptions import (
    CausalImputeError,
    CausalImputeWarning,
    check_coverage,
    check_flag,
    check_probability,
    warn,
)
from causalimpute.families import Likelihood
from causalimpute.fitted import Fitted
from causalimpute.inference.datatree import EFFECT, datatree
from causalimpute.inference.densities import log_likelihood_group, log_prior_group
from causalimpute.outcome_model import require
from causalimpute.planning import Plan
from causalimpute.posterior import Posterior
from causalimpute.sensitivity import (
    ConfoundingSensitivity,
    PowerSensitivity,
    PriorSensitivity,
    RhoSensitivity,
    Targeting,
)
from causalimpute.sensitivity.exclusion import ExclusionSensitivity
from causalimpute.storage import load_posterior, save_posterior
from causalimpute.summary import describe_results, summarise

if TYPE_CHECKING:
    from collections.abc import Iterable
    from concurrent.futures import Executor
    from os import PathLike

    import xarray as xr
    from matplotlib.axes import Axes

    from causalimpute.model import Model

_IN_IDATA = "Your own variables are in idata."


class Results(Fitted, Reported):
    """A fitted model. Made by `Model.fit`, `Model.results_from`, `from_pymc` or `load`.

    The average effects take these arguments:

    target
        ``"conditional"`` averages expected effects at these units' covariates and groups.
        ``"population"`` does so over the population that they were drawn from.
    by
        A column of the data, a list of columns, or one label for each unit. Adds a ``group``
        dimension.
    versus
        The arm that the others are compared with; control by default.
    shift
        With ``missing="impute"``, a mapping from arms to what is added to the linear predictor
        of that arm's missing outcomes.

    Examples
    --------
    >>> res = ci.Model("re78 ~ treat * (age + educ)", nsw).fit(random_seed=1)
    >>> res.nobs, res.ate().prob_above(0) > 0.98
    (445, True)
    >>> res.ate(by="married").to_frame().shape
    (2, 5)
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return Results, (self.outcome_model,)

    def _posterior(self, call: str, instead: str = "") -> Posterior:
        return require(Posterior, self.outcome_model, call, instead)

    def _parameters(self, call: str, instead: str = "") -> Posterior:
        """For a call that needs our formula or names, and so serves a mixture too."""
        return require(Posterior, self.outcome_model.joint, call, instead)

    # As in statsmodels

    @cached_property
    def model(self) -> Model:
        """The `Model` that was fitted, with the priors of these draws."""
        from causalimpute.model import Model  # which makes Results, and so lies above them

        return Model.from_spec(self._parameters("model", "You have the PyMC model itself.").spec)

    @property
    def _coefficients(self) -> pd.DataFrame:
        """For a model of the user's own, every parameter counts as a coefficient."""
        model = self.outcome_model.joint
        return model.coefficient_draws if isinstance(model, Posterior) else model.parameter_draws

    @property
    def params(self) -> pd.Series:
        """Posterior means of the coefficients."""
        return self._coefficients.mean()

    @property
    def bse(self) -> pd.Series:
        """Posterior standard deviations of the coefficients."""
        return self._coefficients.std()

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Equal-tailed intervals of the coefficients, in columns 0 and 1."""
        tail = check_probability("alpha", alpha) / 2
        if tail >= 0.4:
            advice = f"For a {200 * tail:g}% interval, pass {1 - alpha:g}."
            warn(f"alpha={alpha:g} is what the interval leaves out. {advice}", CausalImputeWarning)
        return self._coefficients.quantile([tail, 1 - tail]).T.set_axis([0, 1], axis=1)

    def cov_params(self) -> pd.DataFrame:
        """Posterior covariance of the coefficients."""
        return self._coefficients.cov()

    @property
    def nobs(self) -> int:
        """The number of units, with any whose outcome is imputed."""
        return self.outcome_model.design.size

    @cached_property
    def _fitted(self) -> Array:
        return prediction.fitted_values(self.outcome_model)

    @property
    def fittedvalues(self) -> pd.Series:
        """Each unit's expected outcome under its own arm, in the outcome's units.

        With `trials`, it is the row's expected number of events.
        """
        rows = self.outcome_model.design.rows
        return pd.Series(rows.per_row(self._fitted), rows.index)

    @property
    def resid(self) -> pd.Series:
        """The outcome less `fittedvalues`, or NaN where it is missing or censored."""
        rows = self.outcome_model.design.rows
        return rows.per_row(rows.known) - self.fittedvalues

    def summary(self, rho: Any = None, *, prob: float = 0.95) -> Report:
        """The model, its effects and its parameters, as text or HTML.

        Finite-sample ATEs are at `rho`, or at both 0 and 1 without it. Finite-sample QTEs appear
        only with `rho`. Intervals hold `prob`.
        """
        return summarise(self, rho, check_coverage(prob))

    # The draws

    @property
    def sampler(self) -> str:
        """The one that `Model.fit` used, such as ``"direct"``; two for a hurdle; or ``"user"``."""
        model = self.outcome_model.joint
        return model.run.sampler if isinstance(model, Posterior) else "user"

    @property
    def sigma(self) -> Estimate:
        """Each arm's scale or dispersion, control first."""
        if self.outcome_model.design.received is not None:
            raise CausalImputeError("Each stratum has its own sigma. See summary() or idata.")
        posterior = self._posterior("sigma", _IN_IDATA)
        if (draws := posterior.run.values.get("sigma")) is None:
            raise CausalImputeError(f"The {posterior.family.name} family has no sigma.")
        arms = arm_index(self.outcome_model.design)
        draws = np.broadcast_to(draws, (len(draws), len(arms)))
        return Estimate(
            draws, posterior.chains, "sigma", {"arm": arms}, null=None, fit=posterior.identity
        )

    def random_effects(self, grouping: str | None = None) -> Estimate:
        """How far each group's coefficients lie from the common ones, on the link scale.

        `grouping` is needed if there are several. For each group's treatment effect in the
        outcome's units, use ``ate(by=grouping)``.
        """
        return prediction.random_effects(self._parameters("random_effects()", _IN_IDATA), grouping)

    @cached_property
    def idata(self) -> xr.DataTree:
        """The draws for ArviZ, named as in `Model.pymc_model`, and the population ``ate``."""
        tree = datatree(self.outcome_model)
        # A PyMC model of the user's may have its own, and the draws show why an effect is refused.
        if EFFECT not in tree["posterior"]:
            with suppress(CausalImputeError):
                steps = {name: tree["posterior"][name].values for name in ("chain", "draw")}
                tree["posterior"][EFFECT] = effect_variable(self.noting([]).ate()).assign_coords(
                    steps
                )
        return tree

    def compute_prior(self, draws: int = 2000) -> xr.DataTree:
        """Add draws from the priors, with their ``ate``, to `idata`, and return the tree."""
        posterior = self._parameters("compute_prior()", "Use pm.sample_prior_predictive.")
        self.idata["prior"] = prior_group(posterior, draws)
        return self.idata

    def compute_posterior_predictive(self) -> xr.DataTree:
        """Add replications of the observed outcomes to `idata`, and return the tree."""
        self._parameters("compute_posterior_predictive()", "Use pm.sample_posterior_predictive.")
        self.idata["posterior_predictive"] = predictive_group(self.outcome_model)
        return self.idata

    def compute_log_likelihood(self) -> xr.DataTree:
        """Add each observed outcome's log likelihood to `idata`, for ArviZ, and return the tree.

        Examples
        --------
        >>> res = ci.Model("re78 ~ treat", nsw).fit(random_seed=1)
        >>> res.compute_log_likelihood()["log_likelihood"]["y"].shape
        (4, 1000, 445)
        """
        self.idata["log_likelihood"] = log_likelihood_group(self.outcome_model)
        return self.idata

    def compute_log_prior(self) -> xr.DataTree:
        """Add each free variable's log prior to `idata`, for ArviZ, and return the tree.

        Examples
        --------
        >>> res = ci.Model("re78 ~ treat", nsw).fit(random_seed=1)
        >>> sorted(res.compute_log_prior()["log_prior"].data_vars)
        ['beta', 'sigma']
        """
        posterior = self._parameters("compute_log_prior()", "Use pm.stats.compute_log_prior.")
        self.idata["log_prior"] = log_prior_group(posterior)
        return self.idata

    # Units

    def predict(self, data: Any = None, *, prob: float = 0.95) -> pd.DataFrame:
        """Expected outcomes under each arm, and the conditional effect, of new or fitted units.

        The columns are the posterior mean, ``_lower`` and ``_upper`` end of ``y0``, ``y1`` and
        ``effect``; with more arms, of ``y[label]`` and ``effect[label]``. `data` needs neither
        outcome nor treatment. Without a grouping's column, the units belong to new groups.
        """
        if data is not None:
            self._parameters(
                "predict() for new data", "Without data, it predicts the fitted units."
            )
        return prediction.predict(self.outcome_model, data, check_coverage(prob))

    def compliers(self) -> Compliers:
        """With ``received=``, the covariates' means in each stratum beside everyone's."""
        return Compliers(self.compliance)

    def effect_curve(self, covariate: str, at: Any = None, *, versus: Any = None) -> Estimate:
        """The expected effect with `covariate` set to each value of `at`, by default its range.

        It averages over the units' other covariates, and over new groups.
        """
        self._parameters("effect_curve()", "Use ate(by=...) with bins of the covariate.")
        return prediction.effect_curve(self._contrasts("conditional", None), covariate, at, versus)

    def plot_effect(self, covariate: str, ax: Axes | None = None, *, prob: float = 0.95) -> Axes:
        """Plot `effect_curve` over the covariate's range."""
        return self.effect_curve(covariate).plot(ax, prob=prob)

    def importance(self, *, prob: float = 0.95) -> Importance:
        """Which covariates of ``flex()`` move the outcome under control, and which the effect.

        Examples
        --------
        >>> res = ci.Model("re78 ~ treat * flex(age, educ)", nsw).fit(random_seed=1)
        >>> res.importance().to_frame().loc["effect"].shape
        (2, 3)
        """
        return Importance(self._posterior("importance()"), prob)

    def targeting(
        self,
        cost: float = 0,
        *,
        arm: Any = None,
        versus: Any = None,
        higher_is_better: bool = True,
        folds: int = 5,
        progressbar: bool = True,
    ) -> Targeting:
        """Whom to treat, judged out of sample by refitting the model without each fold.

        Parameters
        ----------
        cost
            Of treating one unit, in the outcome's units.
        arm, versus
            With three arms or more, the one to give, and in place of which; control by default.
        higher_is_better
            False for an outcome that treatment is meant to lower.
        folds
            How many parts the units, or clusters, are divided into.
        """
        posterior = self._posterior("targeting()", "It refits the model without each fold.")
        return Targeting(posterior, cost, arm, versus, higher_is_better, folds, progressbar)

    def save(self, path: str | PathLike[str], *, keep: str | Iterable[str] = ()) -> None:
        """Write one netCDF file for `load` or ArviZ. An earlier file is replaced only when done.

        The file holds the units' index and the columns that the formula uses.

        Parameters
        ----------
        path
            The file's name, by convention ending in ``.nc``.
        keep
            Other columns to save, for ``by=`` after loading.

        Examples
        --------
        >>> path = getfixture("tmp_path") / "nsw.nc"
        >>> ci.Model("re78 ~ treat", nsw).fit(random_seed=1).save(path, keep=["married"])
        >>> ci.load(path).ate(by="married").to_frame().shape
        (2, 5)
        """
        instead = "Keep the draws with idata.to_netcdf(path), and call ci.from_pymc on them again."
        save_posterior(self._parameters("save()", instead), path, keep)

    def plan(
        self,
        effect: Any = None,
        *,
        lift: Any = None,
        arm: Any = None,
        share: float | None = None,
        prob: float = 0.95,
        side: str = "either",
    ) -> Plan:
        """Plan another experiment with this one's outcome, covariates, blocks and clusters.

        The arguments are those of `plan`. By default the effect is this fit's `ate`, which gives
        assurance, and `share` is as it was here. With several arms, `arm` is the one to compare
        with control, and sizes count those two.

        Examples
        --------
        >>> res = ci.Model("re78 ~ treat", nsw).fit(random_seed=1)
        >>> round(res.plan(effect=1000).size(), -2)
        1600
        """
        population, design = self.review.population, self.outcome_model.design
        position, sizes = chosen_pair(design, arm, None, "plan")[0], design.counts.sum(axis=0)
        if effect is None and lift is None:
            effect = self.contrast(design.arms[position], design.arms[0])
        if share is None:
            share = float(sizes[position] / (sizes[0] + sizes[position]))
        return Plan(measured_noise(population, position), effect, lift, share, prob, side)

    # How much is assumption

    def rho_sensitivity(
        self,
        rhos: Any = None,
        estimands: Any = "ate",
        *,
        shift: Any = None,
        progressbar: bool = True,
    ) -> RhoSensitivity:
        """Finite-sample estimands across rho, with no refit and common random numbers.

        Parameters
        ----------
        rhos
            By default from 0 to 1 in steps of 0.1. Negative values are allowed.
        estimands
            A method of `Imputation` by name, as ``"qte"``; a function ``f(y0, y1)`` as for
            `Imputation.estimand`; a function of the imputation, as ``lambda imp: imp.qte(0.9)``;
            or a list of these, or a dict that names them.
        shift
            As for the average effects.
        """
        return RhoSensitivity(partial(self.impute, shift=shift), rhos, estimands, progressbar)

    def exclusion_sensitivity(self, direct_effects: Any = None) -> ExclusionSensitivity:
        """With ``received=``, the population CACE if assignment also affected the other units.

        Parameters
        ----------
        direct_effects
            Mean effects of assignment on never- and always-takers, in the outcome's units. By
            default from a little below zero to past the one that would explain the whole ATE.
        """
        return ExclusionSensitivity(self.compliance, direct_effects)

    def prior_sensitivity(
        self,
        scenarios: Any = None,
        estimands: Any = "ate",
        *,
        rho: Any = None,
        executor: Executor | None = None,
        progressbar: bool = True,
    ) -> PriorSensitivity:
        """Refit under other priors, with this fit's design, settings and seed.

        Parameters
        ----------
        scenarios
            A mapping from names to priors as `Model` takes them, each laid over this model's; or
            a `prior_grid`. By default flat where proper, default, tighter and sceptical.
        estimands
            As for `rho_sensitivity`. Without `rho`, names and functions apply to each `Results`.
        rho
            One value or several, to cross with the scenarios. Estimands are then finite-sample.
        executor
            Any ``concurrent.futures`` executor, to spread the refits.
        """
        return PriorSensitivity(self, scenarios, estimands, rho, executor, progressbar)

    def power_sensitivity(self, estimands: Any = "ate", *, rho: Any = None) -> PowerSensitivity:
        """Look for prior-data conflict by power-scaling prior and likelihood, with no refit.

        `estimands` is as for `prior_sensitivity`, and `rho` as for `impute`.
        """
        return PowerSensitivity(self, estimands, rho)

    def confounding_sensitivity(
        self, estimand: str = "ate", biases: Any = None, *, arm: Any = None, versus: Any = None
    ) -> ConfoundingSensitivity:
        """A population effect against the size of a hidden bias, with its tipping point.

        Parameters
        ----------
        estimand
            ``"ate"``, ``"att"`` or ``"atc"``.
        biases
            How much higher the treated units' outcomes would have been than their look-alikes'
            among the controls, in the same arm. By default, from none to more than the effect.
        arm, versus
            With three arms or more, the two to compare; `versus` is control by default.
        """
        return ConfoundingSensitivity(self, estimand, biases, arm, versus)

    def check(self, draws: int = 1000, *, max_units: int = 20_000) -> Check:
        """Posterior predictive checks by arm, and the design-based estimate beside the model's.

        Parameters
        ----------
        draws
            How many of the posterior's draws replicate the data.
        max_units
            A larger arm is checked on this many of its units, taken at random. The design-based
            estimate uses all.
        """
        return Check(self, draws, max_units)

    def _report(self) -> Report:
        return describe_results(self)


def load(
    path: str | PathLike[str], *, trust_formula: bool = False, family: Likelihood | None = None
) -> Results:
    """Read results that `Results.save` wrote. By default nothing in the file is run.

    Parameters
    ----------
    path
        The file's name.
    trust_formula
        Whether to evaluate the saved formula, which can run any Python, with the caller's
        functions and variables. Only `predict` on new data and `effect_curve` need it.
    family
        For a fit with a family of your own, that object, since a file holds no code.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "nsw.nc"
    >>> res = ci.Model("re78 ~ treat * age", nsw).fit(random_seed=1)
    >>> res.save(path)
    >>> ci.load(path).impute(0.5).ate().mean == res.impute(0.5).ate().mean
    True
    """
    context = capture_context(1) if check_flag("trust_formula", trust_formula) else None
    return Results(load_posterior(path, context, family))
