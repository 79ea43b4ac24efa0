"""How many directions there are, how sure they are, and which predictors matter."""
