"""Runs a shortened program before it is queued, and reads what the probe measured in it."""
