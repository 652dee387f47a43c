"""Many small sites or clusters, where an estimate for each group would bias the whole."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

import causalimpute as ci
from causalimpute.effects.design_based.estimator import Estimator
from causalimpute.effects.domains import Domains
from tests.monte_carlo import SIGMAS


def groups_of(sizes, whole=False):
    """The effect curves in x, varies between groups, and is larger in the smallest."""
    rng = np.random.default_rng(0)
    size = rng.choice(sizes, 4000)
    group = np.repeat(np.arange(len(size)), size)
    shared, (own, noise) = rng.normal(size=len(size))[group], rng.normal(size=(2, len(group)))
    x = (shared + own) / np.sqrt(2)
    treat = (group if whole else np.arange(len(group))) % 2
    y0 = 5 + x + noise / 2
    y1 = y0 + x**2 + shared + 4 * (size[group] == min(sizes))
    data = pd.DataFrame({"group": group, "x": x, "treat": treat, "y0": y0, "y1": y1})
    high = rng.random(len(group)) < special.expit(2 * shared)
    return data.assign(y=np.where(treat, y1, y0), high=high, luck=rng.random(len(group)))


def estimate(data, by=None, **options):
    design = ci.Model("y ~ treat * x + (1 | group)", data, missing="impute", **options)._spec.design
    return Estimator(design, Domains.of(design, by, False).subgroups).of(design.rows.y)


def assert_unbiased(found, truth):
    sd = np.sqrt(found.variance + np.diagonal(found.shared, axis1=1, axis2=2))
    assert (np.abs(found.mean - truth) < SIGMAS * sd).all()
    assert (np.abs(found.effect - np.diff(truth)) < SIGMAS * np.sqrt(found.effect_variance)).all()


@pytest.mark.parametrize("selection", [0, 1.2])
@pytest.mark.parametrize(("sizes", "whole"), [([2], False), ([2, 6], False), ([1, 2, 6], True)])
def test_attrition_may_empty_a_group(sizes, whole, selection):
    data = groups_of(sizes, whole)
    data["y"] = data.y.where(data.luck < special.expit(0.3 + selection * data.treat * data.x))
    assert_unbiased(estimate(data), data[["y0", "y1"]].mean().to_numpy())


def test_a_subgroup_takes_nothing_of_its_partners_effects():
    data = groups_of([2])
    assert_unbiased(estimate(data, "high"), data.groupby("high")[["y0", "y1"]].mean().to_numpy())


@pytest.mark.parametrize("option", [{"known_propensity": "p"}, {"propensity": "x"}])
def test_small_sites_do_not_undo_the_propensity(option):
    data = groups_of([4, 6])
    chance = special.expit(data.x)
    data["treat"] = took = 1 * (data.luck < chance)
    data["p"], data["y"] = np.where(took, chance, 1 - chance), np.where(took, data.y1, data.y0)
    assert_unbiased(estimate(data, **option), data[["y0", "y1"]].mean().to_numpy())
