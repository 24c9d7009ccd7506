"""What each command prints, in each format. None of it reads the clock, so the same input gives the same bytes."""
