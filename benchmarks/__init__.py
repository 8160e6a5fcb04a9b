"""Benchmarks of backpass beside its peers. Run them from the repository root, on Linux."""
