"""Pods: their fields, their spec, what they request, and the groups that they are scheduled in."""
