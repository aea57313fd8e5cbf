"""The plan, and what carries it out: Bindings and evictions."""
