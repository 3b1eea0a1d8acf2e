"""A process that has the libraries loaded, and forks for each trial so that it starts at once."""
