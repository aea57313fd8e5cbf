"""Drains one backlog with pyscheduler, kube-scheduler and a binder that decides nothing."""
