"""The commands: their flags and help, and the calls that each makes."""
