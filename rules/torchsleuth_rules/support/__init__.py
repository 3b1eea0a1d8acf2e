"""What rules share. Helpers that one family needs live beside its rules instead.

Reading the text, as spans:
    places      from a location to its syntax, and to the statement or function around that
    calls       the calls in a piece of code, what they call and what they pass
    dataflow    from a name back to what it was assigned or passed
    scopes      all that a name may stand for, and `uses` all that may be done with a tensor
    literals    the one place where a number or a string is written

Reading what the interpreter saw, as operations:
    names       the names that operations go by
    lineage     earlier operations, and the ones that made a tensor
    steps       training loops, and the graph behind a loss
    modes       layers that act differently in training and evaluation
    ranges      labels and ids that are out of range, and the base of the rules about them

Reading what a rehearsal measured:
    stacks      from a stack to its statements and calls
    acts        from a taped operation to its expression, and to the call that built its layer

Suspecting a site, for a value that is out of range:
    suspicions  where the value comes from, and how strongly to suspect it
    numbering   values that count from 1
    limits      the size of the layer that they do not fit

Making a finding:
    blame       the operations that may have failed, and the finding for a conflict
    observed    evidence from a replay
    wording     code, numbers and lists in a message
    clashes     the base of the rules about shapes and dtypes

Making a fix:
    edits       expressions, and `make_fix`; `imports` works for it
    arguments   a call's arguments and name
    statements  whole statements

`examples` has pieces of example programs.
"""
