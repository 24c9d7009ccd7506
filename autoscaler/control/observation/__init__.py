"""Measuring each job's speed beside the loop, and writing on the job what is learnt."""
