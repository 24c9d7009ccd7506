"""`simulate` on a recording of `watch`."""
