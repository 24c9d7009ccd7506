"""What is concluded from a job's pods and samples: its health, its speed at each size, and whether a growth helped."""
