"""From those rows to complete columns of numbers and codes, and their whitening."""
