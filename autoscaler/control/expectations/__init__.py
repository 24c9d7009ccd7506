"""The pods that the controller expects to bind, and what follows when they do not."""
