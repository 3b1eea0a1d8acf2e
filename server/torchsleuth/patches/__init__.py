"""Unified diffs: reading them, applying them in memory, and writing them."""
