"""Every feature through every interface, timed beside its usual alternative."""
