"""The README's example on a plain array, so that it needs no optional package."""

import numpy as np

import fsdr

rng = np.random.default_rng(0)
dose, age, pulse = rng.normal(size=(600, 3)).T
is_west = rng.choice([0, 1], 600)
y = 2 * dose + is_west + age**2 / 2 + rng.normal(0, 0.3, 600)
X = np.column_stack([dose, age, pulse, is_west])
X[5::10, 0] = np.nan  # gaps are ordinary input

model = fsdr.FourierRegressor().fit(X, y)  # chooses the number of directions
print(model.summary(), end="\n\n")
print(fsdr.feature_tests(model, X, y), end="\n\n")
print("Predictions:", model.predict(X[:2]).round(3))
print("90% intervals:", model.predict_interval(X[:2]).round(3).tolist())
print(fsdr.backend_info())
