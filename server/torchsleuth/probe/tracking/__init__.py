"""Knows where the program is in its loops and its data, and which errors it has hit there."""
