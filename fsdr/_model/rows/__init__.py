"""The rows that a model is fitted to: a sample in memory, or passes over the source."""
