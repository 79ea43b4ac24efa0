"""The estimators, and the bases that they share."""
