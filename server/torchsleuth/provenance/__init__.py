"""Where the operands of a failing operation came from, as one graph for every witness.

`graph` is the data. `inferred` makes it from what the interpreter saw and `measured` from a
replay. `flow` reads the links between Python expressions from the text, which fills the gaps
between either's nodes, and `arithmetic` works out the numbers along them.
"""
