"""Why a pod waits, who holds its room, and what the plan does about it. Start at `explanation`."""
