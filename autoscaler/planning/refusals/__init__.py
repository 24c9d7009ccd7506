"""Why a job may not have a size. Start at `checks`."""
