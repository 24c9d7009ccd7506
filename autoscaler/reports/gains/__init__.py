"""`report`, in each format but JSON."""
