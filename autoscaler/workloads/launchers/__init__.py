"""What a container's command shows: its launcher, such as torchrun, and signs of its training."""
