"""Bindings, evictions, patches and events."""
