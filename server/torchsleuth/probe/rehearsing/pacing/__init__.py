"""Shortens a program by leaving out the turns of its loops that are like those before them.

To leave turns out is to do what they would have done to the program's bookkeeping: move its
iterators (`sources`), and its counters and lists (`tallies`). The program then takes its own
branches. Its comparisons (`gates`) tell at which turn one of those will be a new one.
"""
