"""Noncompliance: a mixture over who would take the treatment, and the effect for compliers."""
