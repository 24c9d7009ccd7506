"""A workload's pods: which are its own, and which its controller removes first."""
