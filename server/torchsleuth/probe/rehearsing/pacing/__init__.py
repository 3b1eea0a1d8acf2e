"""Shortens a program by skipping the turns of its loops that are like earlier ones.

Skipping applies those turns' effects on the program's bookkeeping: it advances the iterators
(`sources`), and the counters and lists (`tallies`). The program then takes its own branches. Its
comparisons (`gates`) tell at which turn it would first take a new one.
"""
