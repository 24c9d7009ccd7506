"""Kubernetes objects: the fields that planning reads of each kind, under Kubernetes' own names."""
