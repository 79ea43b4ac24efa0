"""Find the directions, one dimension at a time."""
