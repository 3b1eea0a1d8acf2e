"""The tools for coding agents, apart from the protocol that offers them."""
