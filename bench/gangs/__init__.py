"""Large gangs, and many waiting ones."""
