"""The `autoscale/…` annotations: those that users set, and those that `autoscale` writes."""
