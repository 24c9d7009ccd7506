"""How fast a job trains at each size: its declared curve, its measured speeds, and estimates for the rest."""
