"""The main loop, reload, and the wiring of handles to profiles."""
