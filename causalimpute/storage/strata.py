"""A mixture over strata as manifest entries. Its parts are stored as any model's are."""

from dataclasses import replace

from causalimpute.compliance.posterior import StrataPosterior
from causalimpute.compliance.spec import StrataSpec, component_designs, component_family
from causalimpute.design import Design
from causalimpute.families import Family
from causalimpute.posterior import Posterior
from causalimpute.spec import Spec
from causalimpute.storage import posteriors
from causalimpute.storage.container import Arrays, Json


def write(fit: StrataPosterior, arrays: Arrays) -> Json:
    stored = replace(fit.spec.components["complier"], regressions=fit.spec.regressions)
    return posteriors.write(Posterior(stored, fit.run), arrays) | {"exclusion": fit.spec.exclusion}


def read(manifest: Json, design: Design, arrays: Arrays, family: Family | None) -> StrataPosterior:
    components: dict[str, Spec] = {}
    for name, own in component_designs(design, manifest["exclusion"]).items():
        stored = manifest["parts"].items()
        parts = {k.removeprefix(f"{name}_"): v for k, v in stored if k.startswith(f"{name}_")}
        entry = manifest | {"parts": parts}
        if components:  # the compliers' come first, and settle the outcome's family
            family = component_family(name, components["complier"].family)
            entry["family"] = family.name
        found = posteriors.read(entry, own, arrays, family)
        components[name] = found.spec
    return StrataPosterior(StrataSpec.of(components, manifest["exclusion"]), found.run)
