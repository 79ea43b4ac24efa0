"""Find the two directions of a simulated regression, and test which predictors matter."""

import fsdr

X, y, truth = fsdr.datasets.make_ratio(n_samples=1500)

model = fsdr.FourierSDR().fit(X, y)
print(model.summary(), end="\n\n")
print(fsdr.feature_tests(model, X, y), end="\n\n")

distance = fsdr.subspace_distance(model, truth, metric="sine")
print(f"Distance from the true subspace: {distance:.3f}")
print(fsdr.backend_info())
