"""Requirements that other libraries place on the code that uses them.

Each library's module lists its `CONTRACTS`. `reporting` passes each to the rule that it names.
"""
