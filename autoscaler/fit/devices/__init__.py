"""Devices from DRA, as amounts that fit, shrinks, waves and load count like any other. Start at `pods.Devices`."""
