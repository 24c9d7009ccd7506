"""Users' files: encodings, JSON and YAML, the objects in them, and safe writes."""
