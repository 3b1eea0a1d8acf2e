"""Silent faults in what a model is given: its labels, its batches and its first weights."""
