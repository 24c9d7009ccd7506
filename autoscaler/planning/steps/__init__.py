"""The steps that `dryrun` calls. The others are in `planning.pending`, `planning.reserve` and `planning.together`."""
