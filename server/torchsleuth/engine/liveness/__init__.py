"""Tells which code in a project's packages nothing runs, so that its findings can be hints.

That the interpreter never got somewhere proves nothing: frameworks call hooks, and registries and
configurations pick classes. So this goes by names alone. Whatever live code or a configuration
mentions is live, a class with all of its methods, and so is any doubtful code.
"""
