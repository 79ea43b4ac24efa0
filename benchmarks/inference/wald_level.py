"""How often `wald_test` rejects a true hypothesis, at p = 10.

    python -m benchmarks.inference.wald_level [TABLE ...]

The tables are `normal`, `sizes`, `other`, `variants` and `default`. Together they take about 45
minutes. To save time, all but the last use few resamples, which holds the 5% level but
not the 1% one.
"""

import sys
import warnings

import numpy as np

import fsdr
from benchmarks.estimators.paper import EXAMPLES
from benchmarks.models import suite
from benchmarks.timing import print_table

TESTS, GROUP_TESTS, FIRST_SEED = 1_000, 250, 2_000

# The models in which each method's matrix has the full rank q, and n = 500 is enough to show it.
VISIBLE = [
    (fsdr.FC(), suite.MODELS),
    (fsdr.FM(), suite.MEAN_MODELS),
    (fsdr.SIR(), ["zz3", "rational", "product", "signlog"]),
    (fsdr.SAVE(), ["zz3", "signlog", "cosine", "scale"]),
    (fsdr.DR(), ["zz2", "zz3", "rational", "product", "signlog", "cosine", "scale"]),
    (fsdr.PHD(residuals=True), ["rational", "product", "cosine"]),
    (fsdr.IHT(), ["rational", "product"]),
]


def rejections(estimator, sample, groups=0, tests=TESTS, **options):
    """Two inactive predictors of each sample are tested singly, and in some all as one group."""
    options, single, together = {"n_resamples": 10} | options, [], []
    for k in range(tests // 2):
        X, y, basis = sample(FIRST_SEED + k)
        estimator.set_params(n_components=len(basis))
        inactive = np.flatnonzero(~basis.any(axis=0))
        for features in [inactive[0], inactive[-1], inactive][: 3 if k < groups else 2]:
            result = fsdr.wald_test(estimator, X, y, features=features, random_state=k, **options)
            (together if np.ndim(features) else single).append(result.pvalue)
    rates = [np.mean(np.less(single, 0.05)), np.mean(np.less(single, 0.01))]
    rates += [np.mean(np.less(together, 0.05))] if groups else []
    return [f"{rate:.1%}" for rate in rates]


def from_suite(model):
    return lambda seed: suite.sample(model, "normal", seed)


def normal_rows():
    for estimator, models in VISIBLE:
        for model in models:
            rates = rejections(estimator, from_suite(model), GROUP_TESTS)
            yield type(estimator).__name__, model, *rates


def size_rows():
    for number, method in ((1, "FC"), (2, "FC"), (3, "FC"), (3, "SIR"), (3, "SAVE")):
        simulate, estimators = EXAMPLES[number]
        cells = [
            " / ".join(
                rejections(estimators[method], lambda s, n=n, f=simulate: f(n, random_state=s))
            )
            for n in (200, 500, 2_000)
        ]
        yield number, method, *cells


def with_own_null(design):
    """y and eight columns from the suite, and two whose spread depends on the first.

    The two are symmetric given the rest, so every population matrix splits into two blocks, and
    they are too close to normal for their block to hold a leading eigenvalue.
    """

    def sample(seed):
        X, y, _ = suite.sample("rational", design, seed)
        noise = np.random.default_rng(seed).standard_normal((len(X), 2))
        X[:, 8:] = noise * np.sqrt(1 + np.abs(np.tanh(X[:, :1])))
        return X, y, np.eye(2, 10) + (np.arange(10) < 8)

    return sample


def other_rows():
    for estimator in (fsdr.FC(), fsdr.SIR(), fsdr.DR()):
        designs = suite.DESIGNS[1:]
        cells = [" / ".join(rejections(estimator, with_own_null(design))) for design in designs]
        yield type(estimator).__name__, *cells


def default_rows():
    for estimator, model in ((fsdr.FC(), "zz1"), (fsdr.SIR(), "zz3"), (fsdr.SAVE(), "cosine")):
        default = rejections(estimator, from_suite(model), n_resamples=200)
        plain = rejections(estimator, from_suite(model), corrected=False)
        yield type(estimator).__name__, model, " / ".join(default), " / ".join(plain)


def variant_rows():
    for estimator, n_resamples in (
        (fsdr.FC(solver="sketch", n_frequencies=256), 10),
        (fsdr.FC(density="elliptical"), 30),
    ):
        name = f"`{estimator}`"
        yield name, *rejections(estimator, from_suite("signlog"), n_resamples=n_resamples)


TABLES = {
    "normal": (
        "Normal predictors, n = 500",
        ["method", "model", "at 5%", "at 1%", "all inactive predictors, at 5%"],
        normal_rows,
    ),
    "sizes": (
        "Zhu and Zeng's examples and settings, at 5% / 1%",
        ["example", "method", "n = 200", "n = 500", "n = 2,000"],
        size_rows,
    ),
    "other": ("Other predictors, at 5% / 1%", ["method", *suite.DESIGNS[1:]], other_rows),
    "variants": ("FC's other routes, on signlog", ["estimator", "at 5%", "at 1%"], variant_rows),
    "default": (
        "The default number of permutations, and none, at 5% / 1%",
        ["method", "model", "default", "`corrected=False`"],
        default_rows,
    ),
}

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "The predictors are clearly not")
    for name in sys.argv[1:] or TABLES:
        title, headings, rows = TABLES[name]
        print_table(title, headings, rows())
