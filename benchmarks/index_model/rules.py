"""Switch off each rule of the model in turn, and see what gets worse.

    python -m benchmarks.index_model.rules [SEEDS [search | wide | prediction | RULE ...]]

The loss of a search is the default fit's error in the projections, or 1 if its dimension is wrong.
That of a predictor is its held-out squared error or Brier score. Beside each ratio of mean losses
is the paired t statistic of their logarithms.
"""

import sys
import time
import warnings
from dataclasses import replace
from unittest.mock import patch

import numpy as np

import fsdr
from benchmarks.index_model.accuracy import geometric_mean
from benchmarks.models import rule_cases, suite
from benchmarks.timing import print_table
from fsdr._model import directions
from fsdr._model.predict import classes, numbers
from fsdr._model.predict.choice import Ridge
from fsdr._model.predict.training import Training
from fsdr._model.search import in_sample, starts
from fsdr._model.search.in_sample import InSample
from fsdr._model.settings import Bar, Schedule, settings
from fsdr._model.wide import search as wide
from fsdr._model.wide.search import Screening

FIRST_SEED = 3000


def _no_start(sample, *_):
    return np.eye(sample.rank)


def _likelihood_alone(self, B):
    return self._linear(self.families[0], B, settings.linear_steps)


_IN_SAMPLE = {
    name: value._replace(holds_out=False)
    for name, value in vars(settings).items()
    if isinstance(value, Schedule)
}

# name: what to patch, as (owner, {attribute: value})
SEARCH = {
    "held-out indices": (settings, _IN_SAMPLE),
    "bounded shifts": (settings, {"largest_shift": np.inf}),
    "damped shifts": (settings, {"shift_damping": np.inf}),
    "least squares on y itself": (InSample, {"plain": lambda self, fit: None}),
    "Fisher's discriminant": (InSample, {"_planes": _likelihood_alone}),
    "search on weak evidence": (settings, {"search_level": settings.level * 1.001}),
    "search untested on few rows a column": (settings, {"tested_rows_per_column": 0}),
    "a gain for each loading": (settings, {"tested_gain": Bar(4, 0), "untested_gain": Bar(10, 0)}),
    "a second try": (settings, {"certain_level": 0}),
    "parsimony": (settings, {"parsimony": 0}),
    "drop the weakest direction": (InSample, {"reduce": lambda _, fit: replace(fit, loss=np.inf)}),
    "finer bumps": (settings, {"active_strength": 0}),
    "the leading index's bumps": (settings, {"leading_bumps": 0}),
    "another family at the end": (settings, {"rival_head_start": -np.inf}),
    "floors and ceilings": (settings, {"limit_share": 1}),
    "restrain high leverage": (settings, {"high_leverage": np.inf}),
    "start at the periodogram's peaks": (in_sample, {"peak_start": _no_start}),
    "a fixed scale for the indices": (
        directions,
        {"_with_fixed_scale": lambda hessian, *_: hessian},
    ),
    "no gain from the shifts": (directions, {"_without_leak": lambda sample, fit: fit}),
    "no curve on a rare flag": (settings, {"least_range": -1}),
    "steps that stall": (settings, {"stall": -np.inf}),
    "reluctant bumps": (settings, {"reluctance": 0}),
    "zero for harmful noise": (InSample, {"without_harmful_noise": lambda _, fit, data: fit.B}),
    "Fisher's gain": (settings, {"separated_share": -np.inf}),
    "start from screened columns": (starts, {"_screened_matrix": _no_start}),
}
WIDE = {
    "a prior for related columns": (settings, {"least_correlation": 2}),
    "sparser ridge fits": (settings, {"ridge_stages": 1}),
    "a ridge for the spread": (Screening, {"_residual_ridges": lambda *_: []}),
    "scores given the columns in use": (settings, {"used_score": np.inf}),
    "columns that oscillate": (wide, {"oscillating_columns": lambda *_: np.empty(0, int)}),
    "columns in products": (wide, {"paired_columns": lambda *_: np.empty(0, int)}),
}
PREDICTION = {
    "the ridge incumbent": (Ridge, {"reduced": lambda *_: None}),
    "the ridge's own slopes": (classes, {"_sharpened": lambda found, ridge: found}),
    "a prior on their factor": (classes, {"_Sharpening": classes.LogLinear}),
    "an intercept for each class": (classes, {"_with_own_intercepts": lambda found, family: found}),
    "weights that follow the scale": (settings, {"tempering": 1e9}),
    "finer final bumps": (settings, {"final_zoom": 1}),
    "bumps along the bends": (
        numbers,
        {"_bends": lambda mean: (np.eye(mean.rows.q), mean.rows.angles)},
    ),
    "outlying rows at full weight": (Training, {"undiscounted": lambda self: self}),
    "lines that go on": (Training, {"unclamped": lambda self: self}),
    "curves that level off": (settings, {"curved_caution": 1}),
}


def switched_off(owner, values):
    return patch.dict(vars(owner), values) if owner is settings else patch.multiple(owner, **values)


def search_loss(X, y, basis):
    model = fsdr.FourierSDR().fit(X, y)
    if model.n_components_ != len(basis) or not len(basis):
        return 1.0 if model.n_components_ != len(basis) else 0.1
    X = X - X.mean(axis=0)
    return max(suite.error(model.transform(X + model.mean_).T, basis @ X.T), 1e-6)


def prediction_loss(X, y, _):
    (old, new), (y, truth) = np.array_split(X, 2), np.array_split(y, 2)
    if y.dtype.kind != "U":
        return np.mean((fsdr.FourierRegressor().fit(old, y).predict(new) - truth) ** 2)
    model = fsdr.FourierClassifier().fit(old, y)
    return np.square(model.predict_proba(new) - (truth[:, None] == model.classes_)).sum(1).mean()


KINDS = {
    "search": (SEARCH, rule_cases.SEARCH, search_loss),
    "wide": (WIDE, rule_cases.WIDE, search_loss),
    "prediction": (PREDICTION, rule_cases.PREDICTION, prediction_loss),
}


def rows(rules, cases, loss, seeds):
    samples, names = [[case(seed) for seed in seeds] for case in cases.values()], list(cases)

    def run():
        start = time.process_time()
        return np.array(
            [[loss(*each) for each in row] for row in samples]
        ), time.process_time() - start

    base, seconds = run()
    for name, rule in rules.items():
        with switched_off(*rule):
            losses, without = run()
        ratios, logs = losses.mean(axis=1) / base.mean(axis=1), np.log(losses / base)
        logs = np.vstack([logs, logs.mean(axis=0)])
        t = logs.mean(axis=1) / (logs.std(axis=1, ddof=1) + 1e-3) * len(seeds) ** 0.5
        ends = (
            f"{ratios[k]:.2f} ({t[k]:.1f}), {names[k]}"
            for k in (ratios.argmax(), t[:-1].argmax(), ratios.argmin())
        )
        yield [
            name,
            f"{geometric_mean(ratios):.3f} ({t[-1]:.1f})",
            *ends,
            f"{without / seconds:.2f}",
        ]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    count, *chosen = sys.argv[1:] or ["20"]
    headings = (
        "rule, loss without it, most harmed, most surely harmed, most helped, time without it"
    )
    for kind, (rules, cases, loss) in KINDS.items():
        rules = {
            name: each for name, each in rules.items() if not chosen or {name, kind} & set(chosen)
        }
        if rules:
            seeds = range(FIRST_SEED, FIRST_SEED + int(count))
            print_table(
                f"Ratios to the default: {kind}",
                headings.split(", "),
                rows(rules, cases, loss, seeds),
            )
