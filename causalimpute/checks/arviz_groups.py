"""What ArviZ's plots need beside the parameters: the effect, the prior and replicated outcomes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from causalimpute.arrays import Array, Stream, generator
from causalimpute.compliance.routes import fit_of
from causalimpute.effects.contrasts import Contrasts
from causalimpute.effects.expected import UNITS_FOR_THE_PRIOR, expected_means
from causalimpute.estimate import Estimate, labelled_draws
from causalimpute.exceptions import CausalImputeError, check_count
from causalimpute.inference.datatree import EFFECT, to_datatree
from causalimpute.inference.densities import MAX_POINTWISE_VALUES
from causalimpute.inference.prior_draws import draw_prior
from causalimpute.outcome_model import OutcomeModel
from causalimpute.posterior import Posterior

if TYPE_CHECKING:
    import xarray as xr


def effect_variable(effect: Estimate) -> xr.DataArray:
    """Its arms get a dimension of their own, since the parameters' include control."""
    return effect.draws.rename({"arm": "treated_arm"} if effect.coords else {})


def prior_group(posterior: Posterior, draws: int) -> xr.Dataset:
    drawn = draw_prior(posterior.spec, check_count("draws", draws, least=100), posterior.seed)
    prior = fit_of(drawn.spec, drawn.run)
    with np.errstate(all="ignore"):  # a heavy-tailed prior can overflow a link
        contrasts = Contrasts(
            prior,
            "Prior",
            lambda s: expected_means(prior, s, False, most=UNITS_FOR_THE_PRIOR),
            finite=False,
        )
        effect = effect_variable(contrasts.difference("ATE", None, None))
    return to_datatree(drawn)["posterior"].to_dataset().assign({EFFECT: effect})


def predictive_group(model: OutcomeModel) -> xr.Dataset:
    """A new outcome in each draw for each unit that has one, under the unit's own arm."""
    rows = model.design.rows
    if rows.count is not None or model.design.horizon is not None:
        raise CausalImputeError(
            "ArviZ's predictive plots take each row as one fully observed unit, which counts and "
            "censored times are not. Use check().plot()."
        )
    seen = np.flatnonzero(~np.isnan(rows.y))
    if len(seen) * model.size > MAX_POINTWISE_VALUES:
        raise CausalImputeError(
            f"{model.size:,} replications of {len(seen):,} units is past the limit of "
            f"{MAX_POINTWISE_VALUES:,} values. Keep fewer draws with thin(), or use check()."
        )

    def work(block: slice) -> Array:
        rng, arm = generator(model.seed, Stream.CHECKS, 0, 0, 1, block.start), rows.arm[seen[block]]
        y = rng.standard_normal((model.size, len(arm)))
        for k in np.unique(arm):
            p = model.parameters(rows.units.take(seen[block][arm == k]), k)
            y[:, arm == k] = model.family.from_score(np.ascontiguousarray(y[:, arm == k]), p)
        return y.T

    y = model.over_units(len(seen), work, "Replicating")
    return labelled_draws(y.T, model.chains, {"unit": rows.data.index[seen]}).to_dataset(name="y")
