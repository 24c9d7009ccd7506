"""What the volume filters share: a pod's claims, and the storage that is left for them. Start at `claims`."""
