"""The smallest changes that would gain a job a worker, each checked by planning again."""
