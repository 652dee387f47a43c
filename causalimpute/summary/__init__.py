"""What the repr of a Model and the summary of its Results say."""

from causalimpute.summary.estimates import describe_results, summarise
from causalimpute.summary.facts import describe_model

__all__ = ["describe_model", "describe_results", "summarise"]
