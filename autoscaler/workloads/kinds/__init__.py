"""The built-in kinds, one file for each project. `catalog` lists them."""
