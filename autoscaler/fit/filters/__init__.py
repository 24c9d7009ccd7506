"""kube-scheduler's filter plugins, one to a file. `fit.fit` lists them in the scheduler's order."""
