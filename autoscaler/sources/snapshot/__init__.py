"""Saving a cluster to a file, and reading one back."""
