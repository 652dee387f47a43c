import numpy as np
import pytest

import causalimpute as ci


def test_nsw(nsw):
    assert list(nsw) == "treat age educ black hisp married nodegr re74 re75 re78 u74 u75".split()  # noqa: SIM905
    assert nsw.treat.value_counts().to_dict() == {0: 260, 1: 185}
    assert round(nsw.groupby("treat").re78.mean().diff()[1]) == 1794  # Dehejia and Wahba (1999)
    assert (nsw.u74 == (nsw.re74 == 0)).all()
    assert "non-commercial" in nsw.attrs["notice"]


def test_simulate_has_the_stated_moments():
    n = 200_000
    data = ci.simulate(
        n,
        n_treated=50_000,
        effect=2,
        sigma=(1, 3),
        rho=-0.4,
        covariates=1,
        slope=5,
        interaction=1,
        random_seed=0,
    )
    assert data.treat.sum() == 50_000
    assert (data.y == np.where(data.treat, data.y1, data.y0)).all()
    noise = np.array([data.y0 - 5 * data.x1, (data.y1 - 2 - 6 * data.x1) / 3])
    np.testing.assert_allclose(
        noise @ noise.T / n, [[1, -0.4], [-0.4, 1]], atol=4.5 * np.sqrt(2 / n)
    )


@pytest.mark.parametrize(
    "arguments", [{"rho": 2}, {"n_treated": 500}, {"sigma": -1}, {"slope": [1, 2]}]
)
def test_simulate_refuses_the_impossible(arguments):
    with pytest.raises(ci.CausalImputeError, match=next(iter(arguments))):
        ci.simulate(**arguments)
