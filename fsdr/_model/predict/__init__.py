"""Predictive distributions of y given the indices, and how they are fitted."""
