"""What several commands draw alike. Everything from the cluster is shown as plain text."""
