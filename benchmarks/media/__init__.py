"""Images, sounds and series: accuracy, and the time of whole commands beside PyTorch."""
