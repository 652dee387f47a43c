"""The propensity model as a manifest entry. The keys are the file format."""

from causalimpute.design.known_propensity import KnownPropensity
from causalimpute.design.propensity import Features, Propensity
from causalimpute.storage.container import Arrays, Json

_FEATURES = "columns", "scales", "hinges", "knots", "pairs", "sites"
_FIT = "variance", "coefficients"


def write(propensity: Propensity | KnownPropensity | None, arrays: Arrays) -> Json:
    if not isinstance(propensity, Propensity):
        return propensity and {"known": propensity.column}
    values = {name: getattr(propensity.features, name) for name in _FEATURES}
    values |= {name: getattr(propensity, name) for name in _FIT}
    stored = {name: arrays.put(f"propensity_{name}", a) for name, a in values.items()}
    return {"terms": propensity.terms, **stored}


def read(entry: Json, arrays: Arrays) -> Propensity | KnownPropensity | None:
    if entry is None or "known" in entry:
        return entry and KnownPropensity(entry["known"])
    features = Features(*(arrays[entry[name]] for name in _FEATURES))
    return Propensity(entry["terms"], features, *(arrays[entry[name]] for name in _FIT))
