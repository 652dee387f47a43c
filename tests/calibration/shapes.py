"""Coverage of the semiparametric and ordinal families, and of censored times."""

import warnings

import numpy as np
import pandas as pd
from scipy import special

import causalimpute as ci
from tests.calibration.replication import fit, streams
from tests.shapes import LEVELS, SHAPES, restricted_mean, shaped, survival_times, weibull

RHO = 0.5


def covers(estimate, truth):
    lower, upper = map(np.asarray, estimate.interval())
    return (lower - 1e-9 <= truth) & (truth <= upper + 1e-9)


def covers_units(imputation, truth):
    frame = imputation.to_frame()
    return np.mean((frame.effect_lower - 1e-9 <= truth) & (truth <= frame.effect_upper + 1e-9))


def _mean_rows(replicate, name, replications):
    found = []
    for rng in streams(name, replications):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ci.MisfitWarning)
            found.append(replicate(rng) | {"Misfit found": bool(caught)})
    return {"Data": name, **(100 * pd.DataFrame(found).mean()).round(1)}


def finite_sample(replications, n=400, rho=RHO, names=SHAPES, explained=0.36):
    """At the true rho. The width is that of the QTEs, as a percentage of the Gaussian family's."""
    for name in names:

        def replicate(rng, name=name):
            data = shaped(name, n, rho, rng, explained)
            imp = fit(ci.Model("y ~ treat * x", data, family="semiparametric"), rng)[0].impute(rho)
            qte, effects = imp.qte(LEVELS), data.y1 - data.y0
            truth = np.quantile(data.y1, LEVELS) - np.quantile(data.y0, LEVELS)
            found = {f"QTE {q}": hit for q, hit in zip(LEVELS, covers(qte, truth))}
            found["ATE"] = covers(imp.ate(), effects.mean()).item()
            found["Unit effects"] = covers_units(imp, effects)
            if name == "normal":
                model = ci.Model("y ~ treat * x", data, family="gaussian")
                both = qte, fit(model, rng)[0].impute(rho).qte(LEVELS)
                ours, theirs = (np.subtract(*each.interval()).sum() for each in both)
                found["Width"] = ours / theirs
            return found

        yield _mean_rows(replicate, name, replications)


def _censored_fit(rng, name, n, follow_up, terms, horizon):
    while True:  # a trial that stopped before the horizon has no such estimand
        data = survival_times(name, n, RHO, rng, follow_up)
        if (end := data.groupby("treat").time.max().min()) >= (horizon or 0):
            break
    model = ci.Model(f"Surv(time, status) ~ {terms}", data, horizon=horizon)
    return data, fit(model, rng)[0], horizon or end


CENSORED = {
    "proportional hazards": ("proportional", 400, (14, 14), "treat", 8),
    "crossing hazards, adjusted": ("crossing", 400, (14, 14), "treat * x", 8),
    "unequal censoring, default horizon": ("crossing", 400, (40, 10), "treat + x", None),
    "100 units": ("proportional", 100, (25, 25), "treat * x", 8),
    "about 20 events": ("proportional", 200, (14, 14), "treat", 1),
}


def censored_population(replications):
    for label, setting in CENSORED.items():
        zero, one = weibull(setting[0], 0), weibull(setting[0], 1)
        control = zero.ppf((np.arange(5000) + 0.5) / 5000)

        def replicate(rng, setting=setting, zero=zero, one=one, control=control):
            _, res, horizon = _censored_fit(rng, *setting)
            means = [restricted_mean(setting[0], arm, horizon) for arm in (0, 1)]
            half = horizon / 2
            longer = one.sf(np.minimum(control, horizon)) * np.where(control < horizon, 1, 0.5)
            found = {
                "Restricted mean": covers(res.ate(), means[1] - means[0]),
                "Survival": covers(res.survival(half).difference, one.sf(half) - zero.sf(half)),
                "Superiority": covers(res.prob_superior(), longer.mean()),
            }
            if horizon > one.ppf(0.25):
                found["QTE 0.25"] = covers(res.qte(0.25), one.ppf(0.25) - zero.ppf(0.25))
            return {name: hit.item() for name, hit in found.items()}

        yield _mean_rows(replicate, label, replications)


def censored_units(replications):
    """At the true rho."""
    for label in ("crossing hazards, adjusted", "100 units"):

        def replicate(rng, setting=CENSORED[label]):
            data, res, horizon = _censored_fit(rng, *setting)
            effects, imp = (
                data.y1.clip(upper=horizon) - data.y0.clip(upper=horizon),
                res.impute(RHO),
            )
            return {
                "ATE": covers(imp.ate(), effects.mean()).item(),
                "Share living longer": covers(imp.share_above(), np.mean(effects > 0)).item(),
                "Unit effects": covers_units(imp, effects),
            }

        yield _mean_rows(replicate, label, replications)


def ordinal(replications):
    """Six levels, of which the treatment spreads the scores as well as raising them."""
    cuts = np.array([-2, -0.8, 0, 0.6, 1.5])
    chances = np.diff(special.ndtr([cuts, (cuts - 0.4) / 1.5]), prepend=0, append=1)
    superior = chances[1] @ (np.cumsum(chances[0]) - chances[0] / 2)
    for label, n in [("60 units", 60), ("400 units", 400)]:

        def replicate(rng, n=n):
            data = shaped("normal", n, RHO, rng)
            y0 = np.digitize((data.y0 - 10) / 2, cuts)
            y1 = np.digitize(0.4 + 1.5 * (data.y1 - 10.5) / 2, cuts)
            data["y"] = pd.Categorical(np.where(data.treat, y1, y0), range(6), ordered=True)
            res = fit(ci.Model("y ~ treat * x", data), rng)[0]
            helped = res.impute(RHO).shares().sel(share="higher")
            return {
                "Mean score": covers(res.ate(), (chances[1] - chances[0]) @ np.arange(6)).item(),
                "Levels": covers(res.distribution(), chances.ravel()).mean(),
                "Superiority": covers(res.prob_superior(), superior).item(),
                "Share helped": covers(helped, np.mean(y1 > y0)).item(),
            }

        yield _mean_rows(replicate, label, replications)
