"""The search's thresholds, each with its reason. Losses and gains are log-likelihoods.

`python -m benchmarks.index_model.rules` switches off, in turn, each rule that they govern.
"""

from typing import NamedTuple

# Rows

SAMPLE_ROWS = 16_384  # are held in memory, and passes over all the rows follow
ROWS_PER_COLUMN = 8  # a table of thousands of columns needs a larger sample
# The first search runs on this many rows, which show most directions at a fraction of the cost.
SEARCH_ROWS, SEARCH_ROWS_PER_COLUMN = 1_500, 15

# Families

LIMIT_SHARE = 0.03  # an atom this large at an end of a continuous y is a floor or a ceiling
LARGEST_TIE = 0.1  # with a larger atom between the ends, y is discrete
MOST_CONTRASTS = 12  # of the classes; a step costs their cube
# Another family is refined if its first fit is within this, which is about what refining gains.
RIVAL_HEAD_START = 20.0

# Judging

LEVEL = 0.03  # of the test that the residuals still depend on X
CERTAIN_LEVEL = 1e-9  # below it, a direction that has not paid gets a second try
SEARCH_LEVEL = 0.3  # on few independent rows a search is cheap, and sees more than the test does
TESTED_ROWS_PER_COLUMN = 3  # with fewer the test has no power, so the search is always made
# What a curve or a direction must gain on held-out rows: a constant, and so much for each of its
# loadings, since the best of several starts is partly luck. Searches on noise seldom reach these.
TESTED_GAIN, UNTESTED_GAIN = (4.0, 0.25), (10.0, 0.5)
LEAST_GAIN = 3.0  # of a change that involved no search, such as another layout of the bumps
PARSIMONY = 0.5  # charged for each degree of freedom of a link, beyond its held-out loss
CLEAR_GAIN = 6.0  # a fit that gains a few times this is worth starting from
SLACK = 1.0  # losses this close are equal

# Angles by which a direction may be off, in radians

EXACT_ANGLE = 1e-5  # below it, what is left of y is rounding error
# Above this, or this many times the first direction's, a new direction may only be making up for
# a poor smaller fit.
DOUBTFUL_ANGLE, DOUBTFUL_RATIO = 0.2, 25.0
WEAK_ANGLE = 0.3  # above it, the summary flags the direction

# Searching

RACED_DIMENSION = 3  # up to here several starts race; past it, the test's direction does as well
RACED_TERMS = 60  # of a link in the race, which need only rank the starts
SAME_OPTIMUM = 0.9  # the least cosine between two fits that found the same directions
# If the finest bumps' penalty is below this they are in use, and bumps this much finer are tried.
ACTIVE_STRENGTH, ZOOM = 30.0, 2.0
HIGH_LEVERAGE = 2.0  # times the mean: past it, a row's indices are restrained
# While choices are made, a blur of this many noise variances over the root of n halves a row's
# weight. Any more, and the test would take the gaps for a direction.
GAP_TOLERANCE = 4.0

# Steps

STALL = 0.001  # a step that gains less than this share of the loss has not paid
FIRST_STEP = 1.1  # a noisy link overstates the curvature
LONGEST_STEP = 0.7  # the tangent of the angle that a direction may turn in one step
OFFSET_DAMPING = 0.6  # under a curved link, undamped offsets swing from step to step
LARGEST_OFFSET = 1.5  # in the indices' standard deviations, unless the row's own index is larger


class Schedule(NamedTuple):
    """How many Newton steps to take."""

    least: int
    most: int
    tolerance: float  # stop at a step of this many sampling errors
    holds_out: bool = True  # whether the link is fitted at held-out indices


HEAT = Schedule(1, 3, 0.7, holds_out=False)  # for each start
FINAL = Schedule(1, 6, 0.7, holds_out=False)  # for the best of them
LINEAR = Schedule(3, 12, 0.4)
ROUGH = Schedule(2, 3, 0.7)  # before the bumps are laid out again
TRIAL = Schedule(2, 6, 0.5)  # enough to judge a fit
DIRECT = Schedule(3, 6, 0.7)  # the same on one layout, where steps are dear
FINISH = Schedule(1, 12, 0.2)
RESAMPLE = Schedule(2, 5, 0.4, holds_out=False)
# Each pass leaves about a tenth of the distance, so a step of a sampling error is the last needed.
PASSES = Schedule(2, 8, 1.0)
