"""Workers that must agree on node labels, by the setting `keep_together`."""
