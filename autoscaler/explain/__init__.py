"""Why a job has its size, why not one more, and the smallest changes that would allow it."""
