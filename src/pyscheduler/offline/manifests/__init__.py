"""Reads objects from files or a cluster, checks them, and writes snapshots."""
