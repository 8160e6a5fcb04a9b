"""Tables larger than memory, and training on several ranks."""

HIDDEN, BATCH = 100, 200
