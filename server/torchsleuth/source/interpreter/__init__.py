"""Runs Python on what is known about values, taking both arms of an undecided branch."""
