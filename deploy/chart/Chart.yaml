apiVersion: v2
name: pyscheduler
description: A Kubernetes scheduler in Python that runs beside the default one
version: 0.2.0
appVersion: 0.2.0
