"""Effects that need no imputation, and the comparisons of arms that all effects share."""
