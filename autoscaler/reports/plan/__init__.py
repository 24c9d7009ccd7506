"""What `autoscale plan` prints: a report of the plan, its shared phrases and tables, and a module for each format."""
