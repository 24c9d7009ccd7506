"""Reading a workload's fields: by path, its metadata, and its pod templates."""
