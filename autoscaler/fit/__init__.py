"""Whether a pod would be admitted and fit a node, as Kubernetes would judge it. Start at `fit`."""
