"""What is assumed: a formula, data, a family and priors."""

from functools import cached_property
from typing import Any, Self

from formulaic.utils.context import capture_context

from causalimpute.arrays import Seed, as_seed
from causalimpute.checks.overlap import Overlap, overlap
from causalimpute.checks.prior_predictive import PriorPredictive
from causalimpute.compliance.routes import (
    fit_of,
    ordinary_parts,
    problems_of,
    pymc_model_of,
    run_of,
)
from causalimpute.compliance.spec import build_strata_spec
from causalimpute.design import Options, Weighting, read_design
from causalimpute.design.propensity import check_propensity
from causalimpute.display.report import Report, Reported
from causalimpute.exceptions import (
    CausalImputeError,
    ConvergenceWarning,
    check_choice,
    check_flag,
    warn,
)
from causalimpute.families import Likelihood, as_family
from causalimpute.inference.approximation import refuse_improper
from causalimpute.inference.overflow import refuse_overflow
from causalimpute.inference.sampling import check_settings
from causalimpute.inference.seeds import seed_for
from causalimpute.inference.user_draws import run_from
from causalimpute.posterior import Run, Settings
from causalimpute.results import Results
from causalimpute.spec import PriorsArgument, Spec, build_spec
from causalimpute.spec.effect_priors import warn_of_risk_difference
from causalimpute.summary import describe_model


class Model(Reported):
    """A model of the potential outcomes. It validates everything and samples nothing.

    Parameters
    ----------
    formula
        As ``"re78 ~ treat * (age + educ)"``, in formulaic's syntax, with ``(1 | school)`` for
        multilevel terms, ``s(age)`` for a smooth and ``flex(.)`` for a flexible surface.
        It may use the caller's functions and variables.
    data
        A pandas, polars, Arrow or Dask frame. It is never changed.
    treatment
        The column of arms. By default the first variable after ``~``, if it is named like one or
        nothing else could be.
    control
        The label of the control arm, unless it is 0, False or spelled ``control``.
    family
        ``"gaussian"``, ``"student_t"``, ``"lognormal"``, ``"gamma"``, ``"hurdle_lognormal"``,
        ``"hurdle_gamma"``, ``"bernoulli"``, ``"poisson"`` or ``"negative_binomial"``;
        ``"semiparametric"`` or ``"ordinal"``, which learn the outcome's shape; or a `Likelihood`
        of your own. By default Bernoulli for a two-valued outcome, ordinal for an ordered
        categorical, semiparametric for ``Surv(time, status)``, and Gaussian for any other.
    variance
        ``"separate"`` gives each arm its own scale, and its own SD of groups that were assigned
        whole; ``"pooled"`` shares them.
    priors
        ``"flat"``, or a mapping to `Prior` from a coefficient or term, ``"slopes"``, ``"sigma"``
        or ``"group_sd"``. ``"ate"``, ``"lift"`` and ``"ratio"`` set one on the effect itself, for
        any link, and also take an earlier `Estimate`. The defaults are weak and scale with the
        data.
    missing
        ``"raise"``, ``"drop"`` for rows with a missing value, or ``"impute"`` to keep units whose
        outcome is missing.
    center
        Whether the intercept is the mean under control and the treatment's coefficient the
        average effect. False gives the coefficients as written.
    event
        Which value of a two-valued outcome or status is the event, unless it is 1 or True.
    exposure
        With a log link, the column of each unit's exposure, to which its mean is proportional.
    sigma
        Terms, as ``"x + tier"``, in which the log of the scale is linear within each arm.
    weights
        The column that says how many identical units each row stands for.
    trials
        The column of units among which the outcome counts events, as visitors for conversions.
    horizon
        For ``Surv(time, status)``, the time to which every outcome is restricted. By default the
        end of follow-up in the arm where that is earliest.
    sampling_weights
        The column of survey weights, of any scale. They define the population of the population
        effects, and leave the likelihood alone.
    propensity
        Declares that assignment was not random, and makes the population effects doubly robust.
        True models it on the formula's covariates, with any curves and products that it needs;
        terms, as ``"age + I(age**2)"``, on exactly those.
    known_propensity
        In an experiment with unequal chances, the column of each unit's chance of the arm it got.
    received
        Under noncompliance, the column that says whether each unit took the treatment. The
        formula's treatment is then what was assigned. See `Results.cace`.
    exclusion
        With `received`, whether assignment affects only the units whose treatment it changes.

    Examples
    --------
    >>> model = ci.Model("re78 ~ treat * (age + educ)", nsw)
    >>> 1600 < model.fit(random_seed=1).ate().mean < 1680
    True
    """

    def __init__(
        self,
        formula: str,
        data: Any,
        *,
        treatment: str | None = None,
        control: Any = None,
        family: str | Likelihood | None = None,
        variance: str = "separate",
        priors: PriorsArgument = None,
        missing: str = "raise",
        center: bool = True,
        event: Any = None,
        exposure: str | None = None,
        sigma: str | None = None,
        weights: str | None = None,
        trials: str | None = None,
        sampling_weights: str | None = None,
        horizon: float | None = None,
        propensity: bool | str | None = None,
        known_propensity: str | None = None,
        received: str | None = None,
        exclusion: bool = True,
    ) -> None:
        check_choice("variance", variance, ["separate", "pooled"])
        check_choice("missing", missing, ["raise", "drop", "impute"])
        center, exclusion = check_flag("center", center), check_flag("exclusion", exclusion)
        if received is None and not exclusion:
            raise CausalImputeError(
                'exclusion= goes with received=. Pass that, as received="took".'
            )
        chosen = None if family is None else as_family(family)
        binary = None if chosen is None else chosen.binary
        options = Options(
            treatment,
            control,
            missing,
            center,
            event,
            exposure,
            binary,
            capture_context(1),
            sigma=sigma,
            horizon=horizon,
            weighting=Weighting(weights, trials, sampling_weights),
            propensity=check_propensity(propensity, known_propensity),
            known_propensity=known_propensity,
            received=received,
        )
        quick = chosen is None or all(part.likelihood.has_kernel for part in chosen.parts)
        needs_rows = None if chosen is None or quick else chosen.name
        sampled = None if chosen is None else not chosen.linear
        design = read_design(formula, data, options, needs_rows, sampled)
        if received is None:
            spec = build_spec(design, chosen, variance)
        else:
            spec = build_strata_spec(design, chosen, variance, exclusion)
        self._spec = spec.with_priors(priors)
        for regression in self._spec.regressions:
            refuse_improper(regression)
        warn_of_risk_difference(design, self._spec.family, self._spec.regressions[0])

    @classmethod
    def from_spec(cls, spec: Spec) -> Self:
        """The model behind a fit, for `Results.model`."""
        model = object.__new__(cls)
        vars(model).update(_spec=spec)
        return model

    def __getstate__(self) -> dict[str, Any]:
        return {"_spec": self._spec}

    @cached_property
    def pymc_model(self) -> Any:
        """The model as an ordinary ``pm.Model``, with named dimensions."""
        return pymc_model_of(self._spec)

    def fit(
        self,
        draws: int = 1000,
        chains: int = 4,
        *,
        sampler: str = "auto",
        random_seed: Seed = None,
        progressbar: bool = True,
        tune: int | None = None,
        target_accept: float | None = None,
    ) -> Results:
        """Draw from the posterior, with a `ConvergenceWarning` if the draws are unreliable.

        Parameters
        ----------
        draws, chains
            The number of draws in each chain, and of chains.
        sampler
            ``"auto"`` takes the quickest that can fit the model. The others are ``"direct"``,
            ``"glm"``, ``"probit"``, ``"gibbs"``, ``"nuts"`` and ``"pymc"``: NUTS on `pymc_model`.
        random_seed
            An integer or a NumPy generator. It also fixes later imputations. The same seed gives
            other random numbers for other outcomes.
        progressbar
            Whether sampling that takes more than two seconds shows a bar.
        tune, target_accept
            For NUTS. By default it is tuned briefly, and rerun with shorter steps if it diverges.
        """
        settings = Settings(draws, chains, self._seed(random_seed), sampler, tune, target_accept)
        return self._results(run_of(self._spec, check_settings(settings), progressbar))

    def results_from(self, idata: Any, *, random_seed: Seed = 0) -> Results:
        """Results from draws that you made from `pymc_model`, as with ``pm.sample``.

        You may first add a potential or other evidence to it. Draws of any other model are
        refused: `from_pymc` takes those. `random_seed` fixes the imputations and population
        effects made from them.
        """
        models = pymc_model_of(self._spec), self.pymc_model
        return self._results(run_from(self._spec, *models, idata, self._seed(random_seed)))

    def overlap(self, shares: Any = None) -> Overlap:
        """Covariate balance between the arms, and which imputations are extrapolations.

        Given the `shares` that you intended, it also tests the arms' sizes. They are ``"equal"``,
        the share that is treated, or a mapping from arms to numbers in proportion.
        """
        return overlap(self._spec.design, shares)

    def prior_predictive(self, draws: int = 2000, *, random_seed: Seed = None) -> PriorPredictive:
        """What the priors imply for the effect and the outcome. They must all be proper."""
        return PriorPredictive(self._spec, draws, as_seed(random_seed))

    def _seed(self, random_seed: Seed) -> int:
        return seed_for(self._spec, as_seed(random_seed))

    def _results(self, run: Run) -> Results:
        posterior = fit_of(self._spec, run)
        for regressions in ordinary_parts(posterior):
            refuse_overflow(regressions)
        for problem in problems_of(posterior):
            warn(problem, ConvergenceWarning)
        results = Results(posterior)
        results.model = self
        return results

    def _report(self) -> Report:
        return describe_model(self._spec)
