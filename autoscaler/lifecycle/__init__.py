"""A job's status: how time and its pods advance it, and what a resize changes in it. Start at `phases`."""
