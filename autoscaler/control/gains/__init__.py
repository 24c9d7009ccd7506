"""What jobs gain and lose as time passes, for the metrics and for a recording."""
