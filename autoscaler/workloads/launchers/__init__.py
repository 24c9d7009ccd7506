"""The program that starts a job's workers, such as torchrun, and whether it survives a resize."""
