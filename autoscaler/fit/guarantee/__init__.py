"""How many pods bind whichever nodes the scheduler picks."""
