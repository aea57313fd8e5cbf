"""A Kubernetes scheduler. Plugin authors import `pyscheduler.framework`."""
