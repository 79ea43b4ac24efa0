"""The blocks of a design: numeric columns, factors' levels, and bumps along the indices."""
