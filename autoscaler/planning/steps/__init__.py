"""The steps that resize jobs for their own sake. Step 2, for pending pods, is `planning.pending`."""
