"""The model's mean expected outcomes under `s()` and `flex()`."""

from typing import Any

import numpy as np

from causalimpute.arrays import Array, blocks, generator
from causalimpute.design import Units
from causalimpute.design.r_factors import members_of
from causalimpute.parallel import map_threads, serial_blas
from causalimpute.posterior import Posterior

_ROWS = 512
_EXACT_UNITS = 5_000  # in each domain
_STEP = 1e-4


@serial_blas()
def surface_means(
    model: Posterior, units: Units, code: Array, share: Array, domains: int, added: Array
) -> Array:
    """Sums of `share` times the units' expected outcomes, by `code`: (draws, domains, arms).

    The part that is linear in the coefficients is summed over all units. What is left, which is
    nothing for a Gaussian model and small wherever units are many, is taken from a sample.
    """
    means = np.zeros((model.size, domains, len(added)))
    linearised = _Linearised(model, added)
    for s, members in enumerate(members_of(code, domains)):
        own, weight = units.take(members), share[members]
        if not len(members):
            continue
        if model.design.groupings or model.design.scale_terms is not None:
            means[:, s] = _exact(model, own, weight, added)
        elif model.family.additive:
            means[:, s] = linearised.sums(own, weight)
        elif len(members) <= 2 * _EXACT_UNITS:
            means[:, s] = _exact(model, own, weight, added)
        else:
            rows = generator(0).choice(len(members), _EXACT_UNITS, p=weight / weight.sum())
            sample = own.take(rows), np.full(len(rows), weight.sum() / len(rows))
            left = _exact(model, *sample, added) - linearised.sums(*sample)
            means[:, s] = linearised.sums(own, weight) + left
    return means


def _exact(model: Posterior, units: Units, share: Array, added: Array) -> Array:
    def work(rows: slice) -> Array:
        own, found = units.take(rows), []
        for k, shift in enumerate(added):
            p = model.parameters(own, k)
            found.append(model.family.mean({**p, "eta": p["eta"] + shift}) @ share[rows])
        return np.column_stack(found)

    return np.sum(map_threads(work, blocks(len(units), _ROWS // 4), "Averaging"), axis=0)


class _Linearised:
    """Expected outcomes to first order in the linear predictors, about their posterior means."""

    def __init__(self, model: Posterior, added: Array) -> None:
        self.model, self.average, self.added = model, model.averaged(), added
        self.moves = []  # the draws of every part's coefficients, less their means
        for regression in model.spec.regressions:
            values = model.values_of(regression)
            for name in (regression.fixed.variable.name, *(t.effect for t in regression.surfaces)):
                self.moves.append(values[name] - values[name].mean(axis=0))

    def sums(self, units: Units, share: Array) -> Array:
        found = map_threads(
            lambda rows: self._reduce(units.take(rows), share[rows]),
            blocks(len(units), 8 * _ROWS),
            None,
        )
        centre, *slopes = (np.sum(part, axis=0) for part in zip(*found))
        return centre + sum(moves @ own.T for moves, own in zip(self.moves, slopes))

    def _reduce(self, units: Units, share: Array) -> list[Array]:
        """Each arm's sum at the posterior mean, and then its gradient in each of `moves`."""
        family, points = self.model.family, []
        for k, shift in enumerate(self.added):
            p = self.average.parameters(units, k)
            points.append({**p, "eta": p["eta"] + shift})
        centres = np.vstack([family.mean(p) for p in points])
        found = [centres @ share]
        for regression in self.model.spec.regressions:
            eta, slopes = regression.part.prefix + "eta", np.ones(centres.shape)
            if not family.additive:
                moved = np.vstack([family.mean({**p, eta: p[eta] + _STEP}) for p in points])
                slopes = (moved - centres) / _STEP
            pieces: list[tuple[Array, Any]] = [(units.basis.T, regression.maps)]
            pieces += [(t.columns(units.basis), t.surface.maps) for t in regression.surfaces]
            for columns, maps in pieces:
                totals = slopes * share @ columns.T
                found.append(np.stack([total @ own for total, own in zip(totals, maps)]))
        return found
