"""What `watch` saw over time: the SQLite file that keeps it, and the figures that follow from it."""
