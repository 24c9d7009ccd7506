"""The sections of a plan's report, in the words that every format shares."""
