"""Kubernetes' CEL environment for devices, on top of a general CEL library."""
