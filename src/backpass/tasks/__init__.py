"""For each kind of data: its encoder, default network and recipe, and the fitted model."""
