"""The arithmetic of `s()` and `flex()`: their columns, the search for them, and a Gibbs sampler."""
