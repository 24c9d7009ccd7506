"""Whether a part may be resized, how, and to which sizes. Start at `assessment.assess`."""
