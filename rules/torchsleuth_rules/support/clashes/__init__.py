"""The base of the rules about shapes and dtypes.

`clash` is the failing operation as a message needs it, and `operands` makes one from the source or
a replay. A rule subclasses `reading.ClashRule`, which keeps quiet where `doubts` says so. Its
suspicions read a site with `sites`; `batches` has those that several rules share.
`programs` frames its examples.
"""
