"""Faults that raise nothing, and keep a model from learning what it should."""
