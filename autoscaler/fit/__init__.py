"""Whether a pod would be admitted and fit a node, as Kubernetes would judge it. Start at `fit.Fit`.

`NodeIndex` numbers the nodes, and `NodeState` holds what is on each as a plan changes it. A `Fit` judges one pod
against all of them at once: `eligible` rules out the nodes that it could never use, and each of the `filters` gives
`Check`s for the rest. `guarantee` then says how many such pods bind whichever nodes the scheduler picks.
"""
