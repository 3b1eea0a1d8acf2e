"""What flows where inside a model, measured by running one step's operations again.

`tape` notes them, `rerun` repeats them on a changed input, and `mixing`, `leaking` and `squares`
each ask one question. None of the program's own code runs twice. Importing those loads torch.
"""
