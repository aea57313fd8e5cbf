apiVersion: v2
name: pyscheduler
description: A Kubernetes scheduler in Python that runs beside the default one
version: 0.1.0
appVersion: 0.1.0
