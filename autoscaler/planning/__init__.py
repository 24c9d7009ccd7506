"""The planner's parts. `dryrun` calls the steps in order; the modules here hold what the steps share."""
