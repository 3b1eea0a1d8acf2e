"""Decides what the attempts of a replay show: the same failure, another, or an edit that works."""
