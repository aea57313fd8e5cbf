"""Offers the same random pods to kube-scheduler and to pyscheduler, and compares their answers."""
