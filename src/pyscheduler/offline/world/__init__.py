"""A cluster in memory, with stand-ins for its controllers, and the engine running on it."""
