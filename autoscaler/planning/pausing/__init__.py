"""Pauses and holds, which stop a job's resizes for a time. Start at `jobs`."""
