"""From a spec to draws: the PyMC model, the two samplers, and convergence."""
