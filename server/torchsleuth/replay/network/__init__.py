"""The gateway through which a replay reaches the network: downloads pass, and nothing else does."""
