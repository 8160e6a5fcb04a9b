"""The words of the memory that the thread pool shares with native code."""

SLOT_WORDS = 64
"""Each helper has a slot; the first slot is a header. Lines are fetched in pairs of 16 words."""

POST, CLAIM, DONE = 0, 16, 32
"""In a slot: the number of the last job posted (the job follows it), claimed, and completed."""

POSTED, PATIENCE = 48, 49
"""In a slot, for the calling thread alone: its copy of POST, and how long it waits for a claim."""

SHARE, YIELD = 0, 1
"""Addresses of the function that shares out a phase, and of the system's yield."""

ACTIVE = 16
"""Not zero while a program is running, when helpers must stay awake."""
