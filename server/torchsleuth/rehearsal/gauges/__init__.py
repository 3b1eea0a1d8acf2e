"""The readings that more than one part of the server reads, a module for each gauge."""
