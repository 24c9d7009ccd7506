"""What is seen of a job while it runs: the state of its containers, and what `watch` has learnt of it."""
