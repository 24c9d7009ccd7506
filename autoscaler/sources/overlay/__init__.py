"""`--with`: manifests laid over a cluster."""
