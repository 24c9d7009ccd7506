"""Finding the API server in a kubeconfig, and logging in to it."""
