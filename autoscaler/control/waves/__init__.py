"""A plan is carried out in waves, each from a fresh plan. Start at `sequence`."""
