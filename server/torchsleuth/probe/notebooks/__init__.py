"""Runs a notebook, whose file the server has replaced with an equivalent script for the replay."""
