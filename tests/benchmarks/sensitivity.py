"""Prior scenarios and rho curves, timed beside refitting.

Each function returns rows of (work, our seconds, peer, its seconds, target), where the target is
the least ratio of the peer's time to ours.
"""

import timeit

import numpy as np

import causalimpute as ci

NSW_MODEL_3 = "re78 ~ treat * (age + educ + married + nodegr + black + re74 + u74 + re75 + u75)"
RHOS = np.linspace(0, 1, 101)


def _seconds(work, repeat):
    return min(timeit.repeat(work, number=1, repeat=repeat))


def _scenarios_seconds(res, count, repeat):
    sigmas = np.geomspace(0.01, 10, count) * res.sigma.mean.mean()
    grid = ci.prior_grid({"treat": ci.Prior("Normal", mu=0, sigma=sigmas)})
    return _seconds(lambda: res.prior_sensitivity(grid, progressbar=False).to_frame(), repeat)


def _curve_seconds(model, repeat):
    # A fresh fit each time, so that no curve finds the work of the one before.
    fits = [model.fit(random_seed=1) for _ in range(repeat)]
    return _seconds(lambda: fits.pop().rho_sensitivity(RHOS).to_frame(), repeat)


def prior_scenarios(bambi_refit_seconds: float):
    res = ci.Model(NSW_MODEL_3, ci.load_dataset("nsw")).fit(random_seed=1)
    ours = _scenarios_seconds(res, 100, 2)
    return [
        ("100 prior scenarios, NSW model 3", ours, "2 Bambi refits", 2 * bambi_refit_seconds, 1.0)
    ]


def rho_curve():
    """The peer is sampling alone, from a model that is already built."""
    model = ci.Model(NSW_MODEL_3, ci.load_dataset("nsw"))
    fit = _seconds(lambda: model.fit(random_seed=1), 15)
    ours = _curve_seconds(model, 15)
    return [("101-point rho curve of the ATE, NSW model 3", ours, "3 of our fits", 3 * fit, 1.0)]


def no_cost_per_row():
    """A thousand times the rows should take the same time; the target allows for noise."""
    formula = f"y ~ treat * ({' + '.join(f'x{j}' for j in range(1, 11))})"
    times = []
    for rows in (1_000_000, 1_000):
        model = ci.Model(formula, ci.simulate(rows, covariates=10, random_seed=1))
        times.append(
            (_scenarios_seconds(model.fit(random_seed=1), 20, 3), _curve_seconds(model, 9))
        )
    works = ["20 prior scenarios", "101-point rho curve"]
    return [
        (f"{work}, 1,000,000 rows", large, "ourselves on 1,000 rows", small, 0.67)
        for work, large, small in zip(works, *times)
    ]
