"""Moved to `autoscaler.model.spelling`."""

from autoscaler.model.spelling import nearest

__all__ = ["nearest"]
