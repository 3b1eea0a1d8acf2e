"""What the server and the probe both go by in a rehearsal. It must import nothing."""

# The fewest steps that run in a row before any that trains is left out.
OPENING = 16
# Files: the server asks for the reports, and a process keeps its mark until it has written one.
WRAP_UP = "wrap-up"
UNREPORTED = "unreported-"
