"""Replays a notebook as a script whose line numbers match those of the source analysis."""
