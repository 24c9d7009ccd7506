"""Reports for a terminal, laid out by rich."""
