"""Runs the scheduler on a cluster in memory until nothing more can happen."""
