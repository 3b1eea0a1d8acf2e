"""Follows names into installed and editable packages. Their files are read, and never run."""
