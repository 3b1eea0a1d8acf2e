"""Chooses the line to change: slice, contrast, experiment and rank."""
