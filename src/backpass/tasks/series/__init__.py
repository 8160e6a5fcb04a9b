"""Models that forecast a series."""
