"""Drives the scheduler's engine from objects in memory, in virtual time."""
