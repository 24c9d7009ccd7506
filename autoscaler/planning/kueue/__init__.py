"""Kueue's quotas as a plan changes them. Start at `accounts` for growth, and at `serving` for queued Workloads."""
