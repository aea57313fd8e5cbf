"""A node for a pod: a profile's hooks, filtering, scoring and sampling."""
