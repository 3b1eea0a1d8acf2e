"""Keeps passwords, keys and tokens out of recordings. The probe and the server both use it."""
