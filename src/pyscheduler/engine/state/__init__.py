"""What the scheduler knows, and how a change reaches the cache and the queue."""
