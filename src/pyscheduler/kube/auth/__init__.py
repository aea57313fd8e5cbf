"""Who we are to the API server: kubeconfigs, tokens and certificates."""
