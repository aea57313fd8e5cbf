"""Reads jobs from the files that people have."""
