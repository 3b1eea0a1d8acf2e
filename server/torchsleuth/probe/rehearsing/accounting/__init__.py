"""Accounts for every storage that would be on the card. It needs torch 2.2."""
