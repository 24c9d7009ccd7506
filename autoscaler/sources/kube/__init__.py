"""Talking to the API server: logging in, listing, watching, the Lease and Events."""
