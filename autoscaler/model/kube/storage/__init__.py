"""Claims, volumes and the objects that say where a volume can be made and attached."""
