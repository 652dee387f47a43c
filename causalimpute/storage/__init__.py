"""Results to one netCDF file and back, as named arrays and JSON. Nothing in a file is run."""

from causalimpute.storage.files import load_posterior, save_posterior

__all__ = ["load_posterior", "save_posterior"]
