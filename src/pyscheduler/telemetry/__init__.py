"""Logs and metrics, under kube-scheduler's names."""
