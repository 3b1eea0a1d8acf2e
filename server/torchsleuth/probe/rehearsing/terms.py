"""Constants that the server and the probe share in a rehearsal. It must import nothing."""

# The fewest training steps that run in a row before any is skipped.
OPENING = 16
# File names. The server writes the first to ask for reports. Each process keeps a file with the
# second prefix until it has written its report.
WRAP_UP = "wrap-up"
UNREPORTED = "unreported-"
