"""The words of the memory that the thread pool shares with native code."""

SLOT_WORDS = 16
"""Two cache lines for each thread, as processors fetch lines in pairs. The first is the header."""

SHARE, YIELD = 0, 1
"""Addresses of the function that shares out a phase, and of the system's yield."""

ACTIVE = 8
"""Not zero while a program is running, when helpers must stay awake."""
