"""What is said of a recording: `report` in each format but JSON, and the curves that `simulate` assumed."""
