"""What a replay comes to: its figures, as tables and as a page."""
