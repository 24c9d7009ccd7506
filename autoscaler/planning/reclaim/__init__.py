"""Choosing which jobs shrink to make room, and how far. Start at `reclaimer`."""
