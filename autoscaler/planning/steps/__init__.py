"""The steps that `dryrun` calls, but for the two that serve pending pods: those are in `planning.pending`."""
