"""Saving and loading, from end to end."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from causalimpute.compliance.routes import fit_of
from causalimpute.exceptions import CausalImputeError
from causalimpute.families import Family
from causalimpute.inference.datatree import to_datatree
from causalimpute.outcome_model import OutcomeModel
from causalimpute.posterior import Posterior
from causalimpute.storage import container, designs, posteriors, rowless, strata
from causalimpute.storage.container import Arrays
from causalimpute.storage.encoders import rebuild_encoder

type FilePath = str | os.PathLike[str]


def save_posterior(posterior: Posterior, path: FilePath, keep: str | Iterable[str]) -> None:
    arrays = Arrays()
    keep = list(keep) if isinstance(keep, Iterable) and not isinstance(keep, str) else [keep]
    if not all(isinstance(name, str) for name in keep):
        raise CausalImputeError('keep= is a list of column names, as keep=["site"].')
    manifest = {"design": designs.write(posterior.design, keep, arrays)}
    kept, manifest["design_based"] = rowless.write(posterior, arrays)
    fit = fit_of(kept.spec, kept.run)
    manifest |= (
        posteriors.write(fit, arrays) if isinstance(fit, Posterior) else strata.write(fit, arrays)
    )
    container.write(_located(path), manifest, arrays, to_datatree(posterior))


def load_posterior(
    path: FilePath, context: Mapping[str, Any] | None, family: Family | None = None
) -> OutcomeModel:
    """The formula is touched only given a `context`, the names that it may use."""
    path = _located(path)
    manifest, arrays = container.read(path)
    with container.refusing_damage(path):
        design = designs.read(manifest["design"], arrays)
        read = posteriors.read if design.received is None else strata.read
        posterior = read(manifest, design, arrays, family)
        rowless.read(manifest.get("design_based", ()), design, arrays)
    if context is None or posterior.design.in_memory is None:
        return posterior
    design = replace(posterior.design, encoder=rebuild_encoder(posterior.design, context))
    return fit_of(replace(posterior.spec, design=design), posterior.run)


def _located(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise CausalImputeError(f'path is a file name, as "fit.nc", not a {type(path).__name__}.')
    return Path(path).expanduser()
