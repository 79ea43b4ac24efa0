"""The caller's X and y as validated rows of float64."""
