"""kube-scheduler's filter plugins, grouped by what they judge. `fit.fit` lists them in the scheduler's order."""
