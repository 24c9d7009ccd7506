"""Settings, from the config file, variables and flags."""
