"""Runs replays, stores recordings and reads what the probe observed."""
