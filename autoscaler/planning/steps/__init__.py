"""The steps that `dryrun` calls. Those for pending pods are in `planning.pending`."""
