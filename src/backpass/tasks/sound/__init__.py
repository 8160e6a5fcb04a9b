"""Models of short sounds, such as spoken commands."""
