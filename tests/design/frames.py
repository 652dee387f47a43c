"""Small experiments, and least squares on them by hand."""

import numpy as np
import pandas as pd
import pytest

import causalimpute as ci
from causalimpute.design import own_rows

D = pd.DataFrame(
    {
        "y": [3.0, 5, 4, 6, 7, 9, 8, 12],
        "t": [0, 0, 0, 0, 1, 1, 1, 1],
        "age": [20.0, 30, 40, 50, 25, 35, 45, 55],
        "site": list("nsnsnsns"),
    }
)


def _wider(rows=90):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {
            "t": np.arange(rows) % 2,
            "arm": np.resize(["control", "high", "low"], rows),
            "age": rng.integers(18, 60, rows).astype(float),
            "educ": rng.integers(6, 18, rows),
            "site": rng.choice(["east", "north", "west"], rows),
            "school": rng.choice(list("uvwxyz"), rows),
            "visits": rng.poisson(3, rows),
            "days": rng.uniform(1, 2, rows),
        }
    )
    return data.assign(y=0.1 * data.age + data.t * data.age / 20 + rng.normal(size=rows))


B = _wider()


def put(data, column, value, row=3):
    """A copy with one cell replaced, in an object column as a spreadsheet reader would give."""
    data = data.astype({column: object})
    data.iat[row, data.columns.get_loc(column)] = value
    return data


def design_of(formula, data, **options):
    return ci.Model(formula, data, **options)._spec.design


def least_squares(design):
    """Each arm's average effect by least squares on the design: the flat-prior answer, exactly."""
    rows = design.rows
    seen = ~np.isnan(rows.y)
    matrix = own_rows(rows.units.basis, rows.arm, design.maps)[seen]
    size = np.linalg.norm(matrix, axis=0)
    beta = np.linalg.lstsq(matrix / size, rows.y[seen])[0] / size
    means = rows.units.basis.mean(axis=0) @ design.maps @ beta
    return (means[1:] - means[0]).squeeze()[()]


def effect(formula, data, **options):
    return least_squares(design_of(formula, data, **options))


def draws(formula, data, **options):
    """Seeded draws of the average effect under the default priors."""
    return ci.Model(formula, data, **options).fit(250, random_seed=1).ate().values


def assert_same_draws(first, second, digits=7):
    np.testing.assert_allclose(first, second, rtol=0, atol=10.0**-digits * np.std(second))


def assert_same_posterior(first, second):
    """For changes that reorder the random numbers: within five Monte Carlo errors."""
    first, second = (model.fit(random_seed=1).ate() for model in (first, second))
    error = second.sd * np.sqrt(2 / 4000)
    assert first.mean == pytest.approx(second.mean, abs=5 * error)
    assert first.sd == pytest.approx(second.sd, abs=5 * error)


def refused(message, formula, data, **options):
    with pytest.raises(ci.CausalImputeError, match=message):
        ci.Model(formula, data, **options)
