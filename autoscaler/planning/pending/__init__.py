"""Pods that have no node yet get their room before any job grows. Start at `queue`."""
