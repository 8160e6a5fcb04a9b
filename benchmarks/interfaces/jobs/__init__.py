"""Each module here has a list `JOBS`. The command finds them all."""
