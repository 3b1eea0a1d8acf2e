"""Measures how information flows inside a model, by running one step's operations again.

`tape` records them, `rerun` repeats them on a changed input, and `mixing`, `leaking` and `squares`
each check one thing. None of the program's own code runs twice. Importing those loads torch.
"""
