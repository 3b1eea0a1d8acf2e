"""What the command line and the agents' tools both do, apart from how they present it."""
