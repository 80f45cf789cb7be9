"""Scoring predictions, and the files that hold a result."""
