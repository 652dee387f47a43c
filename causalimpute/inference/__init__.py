"""From a spec to draws: the PyMC model, the samplers, and convergence."""
