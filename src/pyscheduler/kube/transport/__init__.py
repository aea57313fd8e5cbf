"""HTTP: connections, their sharing between namespaces, and what a failure means."""
