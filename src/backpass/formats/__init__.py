"""Graphs and named arrays, to bytes and back."""
