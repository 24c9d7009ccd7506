"""Where speed and progress are read: Prometheus, and the progress lines in pod logs."""
