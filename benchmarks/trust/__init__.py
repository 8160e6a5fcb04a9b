"""Trials of what must never go wrong. The tests run each briefly, and `__main__` at length."""
