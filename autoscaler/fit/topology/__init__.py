"""What pod affinity and topology spread share: domains, the pods that a rule selects, and their counts."""
