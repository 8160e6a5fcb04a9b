"""The time that training takes to reach published accuracies on handwritten digits."""
