"""The sums behind the candidate matrices of the published methods."""
