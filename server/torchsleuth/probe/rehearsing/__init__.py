"""Runs a shortened program, and measures it. `torchsleuth.rehearsal` reads the result."""
