"""How spare room is shared among jobs of one priority."""
