"""The search's thresholds, each with its reason. Losses and gains are log-likelihoods."""

from typing import NamedTuple

# Rows

SAMPLE_ROWS = 16_384  # held in memory; passes over all the rows follow
ROWS_PER_COLUMN = 8  # a very wide table needs a larger sample
SEARCH_ROWS, SEARCH_ROWS_PER_COLUMN = 1_500, 15  # enough to show most directions

# Families

LIMIT_SHARE = 0.03  # an atom this large at an end of a continuous y is a floor or a ceiling
LARGEST_TIE = 0.1  # with a larger atom between the ends, y is discrete
MOST_CONTRASTS = 12  # of the classes; a step costs their cube

# Judging

PARSIMONY = 0.5  # charged for each degree of freedom of a link, beyond its held-out loss
LEVEL = 0.03  # of the test that the residuals depend on X, which allows a search
CLEAR_GAIN = 6.0  # noise seldom gains this on held-out rows, so it needs no test
LEAST_GAIN = 3.0  # that a curved link or a further direction must bring
LEAST_SHARE = 0.001
WEAK_ANGLE = 0.3  # radians: a direction that may be off by more is barely determined
SAME_OPTIMUM = 0.9  # the least cosine between two fits that found the same directions
LOG_LINEAR_HEAD_START = 20

# Steps

FIRST_STEP = 1.1  # a noisy link overstates the curvature
LONGEST_STEP = 0.7  # the tangent of the angle that a direction may turn in one step


class Schedule(NamedTuple):
    """How many Newton steps to take."""

    least: int
    most: int
    tolerance: float  # stop at a step of this many sampling errors
    holds_out: bool = True  # whether the link is fitted at held-out indices


HEAT = Schedule(1, 3, 0.7, holds_out=False)  # for each start
FINAL = Schedule(1, 6, 0.7, holds_out=False)  # for the best of them
LINEAR = Schedule(3, 12, 0.15)
ROUGH = Schedule(2, 3, 0.7)  # before the bumps are laid out again
TRIAL = Schedule(2, 6, 0.5)  # enough to judge a fit
FINISH = Schedule(1, 12, 0.2)
RESAMPLE = Schedule(2, 5, 0.4, holds_out=False)
# Each pass leaves about a tenth of the distance, so a step of a sampling error is the last needed.
PASSES = Schedule(2, 8, 1.0)
SLACK = 1.0
SEARCH_LEVEL = 0.3
DOUBTFUL_ANGLE = 0.2
ZOOM = 2.0
ACTIVE = 30
ZOOM_GAIN = 0
GAP_TOLERANCE = 4.0
EXACT_ANGLE = 1e-5
HIGH_LEVERAGE = 2.0
LARGEST_OFFSET = 1.5
DAMP = 0.6
TESTED_ROWS_PER_COLUMN = 3
TESTED_GAIN, UNTESTED_GAIN = (4.0, 0.25), (7.0, 0.5)
