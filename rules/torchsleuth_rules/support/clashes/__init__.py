"""Shape and dtype failures as one kind of data, whichever witness saw them.

`clash` defines that data, and `from_source` and `from_replay` make it. A rule subclasses
`reading.ClashRule`, finds the step that went wrong with `history`, and changes the text with
`written`, `layers` and `batches`. `programs` frames its examples.
"""
