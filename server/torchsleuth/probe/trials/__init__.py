"""Replays of which only the outcome is wanted, made cheap enough to try many edits."""
