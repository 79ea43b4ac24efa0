"""The model's thresholds, each with its reason. Losses and gains are log-likelihoods.

What defines a basis or a grid, or only bounds memory, stays beside its code.
`python -m benchmarks.index_model.rules` switches off, in turn, each rule that they govern.
"""

from dataclasses import dataclass
from typing import NamedTuple


class Schedule(NamedTuple):
    """How many Newton steps the directions take."""

    least: int
    most: int
    tolerance: float  # stop at a step of this many sampling errors
    holds_out: bool = True  # whether the link is fitted at held-out indices


class Bar(NamedTuple):
    """A gain that is asked for: a constant, and so much for each effective loading."""

    constant: float
    per_loading: float

    def __call__(self, loadings: float) -> float:
        return self.constant + self.per_loading * loadings


@dataclass(frozen=True)
class Settings:
    # Rows

    held_rows: int = 32_768  # a table of up to this many is fitted in memory, with no passes
    sample_rows: int = 16_384  # of a longer one, which settle the link before the passes
    sample_rows_per_column: int = 8  # thousands of columns or levels need a larger sample
    most_rows_for_levels: int = 65_536  # but memory must stay bounded
    # The first search runs on this many rows, which show most directions at a fraction of the cost.
    search_rows: int = 1_500
    search_rows_per_column: int = 15
    search_rows_per_level: int = 4
    smoothing_rows: int = 4_096  # for the mean of X and a link's start, which need not be exact
    rare_share: float = 0.2  # of the sample, that rare responses get between them
    most_discounted: float = 0.02  # the share of rows that heavy tails may cost
    mistyped_rows: int = 2  # more outlying rows than this are part of the data
    code_gap: float = 5.0  # a repeated value this many ranges from the others is a code, as -999
    clearly_distinct: float = 1e3  # a column's spread, over what earlier ones leave of it
    # While choices are made, a blur of this many noise variances over the root of n halves a row's
    # weight. Any more, and the test would take the gaps for a direction.
    gap_tolerance: float = 4.0
    clearest_share: float = 0.25  # of the rows keep their whole weight, even if none is complete

    # Families

    limit_share: float = 0.03  # an atom this large at an end of a continuous y is a limit
    largest_tie: float = 0.1  # with a larger atom between the ends, y is discrete
    ramp_precision: float = 4.0  # on each ramp of g(y), which should bend only on evidence
    slices: int = 32  # of an ordered y: its few contrasts are smooth on this scale
    surprise: float = 3.0  # a sample has too few rows that a link fits this much worse than none
    most_contrasts: int = 12  # of the classes; a step costs their cube
    search_coefficients: int = 150  # shared among the contrasts at 500 rows, for the same reason
    # Another family is refined if its first fit is within this, which is about what refining gains.
    rival_head_start: float = 20.0

    # Terms and their priors

    leading_bumps: int = 14  # with several indices, the leading one has fine bumps of its own
    leading_width: float = 0.35  # of those: between the fine bumps of one index and of two
    candidate_centres: int = 2_000  # rows, each of which is visited once for every centre
    # An index with less than this range, but for so many rows at either end, is a rare flag. It
    # gets no bumps, which would fit the noise of those rows.
    least_range: float = 0.3
    flagged_rows: int = 20
    jitter: float = 1e-3  # keeps the prior of wide, overlapping bumps well conditioned
    many_rows_per_term: int = 25  # with so many, few rows have much leverage on a link
    leverage_reach: float = 1.8  # those that do are among the outer tenth, if they are normal
    sample_reach: float = 4.0  # in the outer fiftieth, a sample has too few rows for a Hessian
    reluctance: float = 1.5  # the degrees of freedom that bumps need beyond the likelihood's
    # If the finest bumps' penalty is below this they are in use, and finer ones are tried.
    active_strength: float = 30.0
    largest_strength: float = 1e6  # a group of terms has dropped out
    zoom: float = 2.0  # times as many, which cost four times as much
    dense_odds: float = 10.0  # prior weight on no zero loadings, against each degree of sparsity
    own_prior_levels: int = 8  # fewer levels cannot show a prior, and share that of the numbers
    dummy_pairs: float = 10.0  # if chance would put this many flags together, none shows a factor
    normal_log_odds: float = 6.0  # that a factor's effects are normal, against each other shape
    sparse_rows_per_level: int = 20  # with fewer, a curved link allows no other shape
    few_levels: int = 64  # with more, a step solves for the loadings once and not twice
    prior_damping: float = 0.7  # correlated loadings' factors swing if they all move at once
    first_sweeps: int = 3  # of those factors. Later, each step of the directions brings one
    least_level_precision: float = 1e-4  # so that a level without rows has a posterior
    high_leverage: float = 2.0  # times the mean: past it, a row's indices are restrained

    # Judging

    level: float = 0.03  # of the test that the residuals still depend on X
    certain_level: float = 1e-9  # below it, a direction that has not paid gets a second try
    search_level: float = 0.3  # on few independent rows a search is cheap, and sees more
    tested_rows_per_column: int = 3  # with fewer the test has no power, so a search is always made
    # What a curve or a direction must gain on held-out rows, since the best of several starts is
    # partly luck. Searches on noise seldom reach these.
    tested_gain: Bar = Bar(4.0, 0.25)
    untested_gain: Bar = Bar(10.0, 0.5)
    least_gain: float = 3.0  # of a change that involved no search, such as another layout of bumps
    parsimony: float = 0.5  # charged for each degree of freedom of a link, beyond its held-out loss
    clear_gain: float = 6.0  # a fit that gains a few times this is worth starting from
    harmful_loss: float = 2.0  # a faint direction's slope is charged 1.5. With more, it misleads
    separated_share: float = 0.15  # with more of their entropy left, classes overlap
    slack: float = 1.0  # losses this close are equal

    # Angles by which a direction may be off, in radians

    exact_angle: float = 1e-5  # below it, what is left of y is rounding error
    # Above this, or this many times the first direction's, a new direction may only be making up
    # for a poor smaller fit.
    doubtful_angle: float = 0.2
    doubtful_ratio: float = 25.0
    weak_angle: float = 0.3  # above it, the summary flags the direction

    # Searching

    raced_dimension: int = 3  # up to here starts race; past it, the test's direction does as well
    raced_terms: int = 60  # of a link in the race, which need only rank the starts
    raced_rows_per_column: int = 30  # with fewer, even the race must shrink the loadings
    same_optimum: float = 0.9  # the least cosine between two fits that found the same directions
    pair_rows: int = 2_000  # the one start whose cost is quadratic reads no more
    peak_rows: int = 2_500  # for the periodogram, whose cost would otherwise grow with n
    scan_work: float = 1e7  # multiply-adds for the scan of the periodogram, to bound its cost
    peaks: int = 32  # that are climbed, since the scan seldom lands on the highest
    peak_rounds: int = 10  # of that climb, each of at most a radian
    screened_columns: int = 10  # among more, nearly all pairs of rows are equally far apart

    # Steps

    stall: float = 0.001  # a whole step that gains less than this share of the loss has not paid
    first_step: float = 1.1  # a noisy link overstates the curvature
    longest_step: float = 0.7  # the tangent of the angle that a direction may turn in one step
    shift_damping: float = 0.6  # under a curved link, held-out shifts swing from step to step
    largest_shift: float = 1.5  # in the indices' deviations, unless the row's own index is larger
    telling_shift: float = 0.001  # as a root mean square: a link cannot read y from smaller ones
    link_steps: int = 25  # Newton steps of a link, or updates of its penalties, at most
    race_steps: Schedule = Schedule(1, 3, 0.7, holds_out=False)  # for each start
    winner_steps: Schedule = Schedule(1, 6, 0.7, holds_out=False)  # for the best of them
    linear_steps: Schedule = Schedule(3, 12, 0.4)
    rough_steps: Schedule = Schedule(2, 3, 0.7)  # before the bumps are laid out again
    trial_steps: Schedule = Schedule(2, 6, 0.5)  # enough to judge a fit
    direct_steps: Schedule = Schedule(3, 6, 0.7)  # the same on one layout, where steps are dear
    final_steps: Schedule = Schedule(1, 12, 0.2)
    resample_steps: Schedule = Schedule(2, 5, 0.4, holds_out=False)
    # Each pass leaves about a tenth of the distance, so a step of a sampling error is the last.
    passes: Schedule = Schedule(2, 8, 1.0, holds_out=False)

    # Prediction

    # The search's loss flatters it against the ridge, as it has chosen among starts and priors.
    ridge_head_start: Bar = Bar(2.0, 0.5)
    hopeless_share: float = 0.25  # a ridge this far short of the search's gain is not relinked
    sharpening_precision: float = 1.0  # a ridge's logits are seldom shrunk by more than half
    ridge_columns: int = 1_000  # a fit costs their cube
    final_coefficients: int = 700  # of all the classes' functions, for the same reason
    final_contrasts: int = 30  # of the classes. With more, those that X tells apart best
    runs_level: float = 0.15  # held-out rows have shown a dependence already, and runs may be few
    # A row's weight is inverse to its variance plus this many typical ones, because the squared
    # error counts every row alike.
    tempering: float = 3.0
    rich_share: float = 0.3  # of a basis's terms: a mean with more freedom needs a finer one
    final_zoom: float = 4.0  # and is offered this many times the bumps
    margin: float = 0.05  # of a range: how far beyond it a trend is followed
    curved_caution: float = 10.0  # a curve may bend away beyond the rows, where a line would not
    largest_scale_score: float = 6.0  # bounds one row's pull on the scale
    unit_folds: int = 10  # where rows are not independent: each fit keeps most of the units
    scaling_rounds: int = 2  # for the intercepts of many classes; each refits the link
    scale_steps: int = 4  # of Fisher scoring, since each takes a bounded step in the log scale

    # Wide tables. Scores are squared z-scores of shrunk loadings

    wide_rows: int = 1 << 18  # of a longer table, a sample of this size is fitted
    wide_rows_per_column: int = 3  # the least in a table whose columns are all searched
    unscreened_columns: int = 50  # so few are fitted better all at once, if they can be whitened
    new_columns: int = 20  # that a pass adds, besides those that stand out
    explored_columns: int = 10  # that a search for a curve or a direction gets of each kind
    screening_rounds: int = 6  # at most, since each takes some passes
    active_score: float = 0.3  # above it, a column stays in the working table
    used_score: float = 1.2  # and above this, it is allowed for in the others' scores
    # A column has a prior of its own if its correlation with one in use beats the luckiest by this
    # z-score, and is at least this large, because rare flags beat it by meeting once.
    related_margin: float = 0.6
    least_correlation: float = 0.2
    score_clip: float = 4.0  # deviations, beyond which a cell adds no more to a score
    far_cell: float = 8.0  # deviations, beyond which a cell plays no part in its column's scale
    quartile_rows: int = 15  # give the scale of a column that such cells dominate
    frequency: float = 3.5  # of a wave, which goes with those of 2 to 5 radians a deviation
    controls: int = 8  # combinations of the columns in use that are allowed for, at a pass each
    leading_columns: int = 12  # in use, whose correlation with the others is scored likewise
    paired_columns: int = 300  # among which every product is scored, at their square's cost
    second_share: float = 0.5  # of the say, for a residual that is not the mean's
    distinct_inflation: float = 1e3  # past this variance inflation, a column adds no choice
    near_copy: float = 1e-4  # a column stays out if earlier ones leave less of its variance
    few_cells: int = 3  # rows with no more cells than this that are not zero repeat by chance
    leading_share: float = 0.25  # of an index's variance, from which its ridge fits lead
    ridge_patience: int = 3  # steps without a gain, since the leading components may be idle
    ridge_stages: int = 4  # of such a fit, each sparser than the last
    sharpening: float = 1.5  # a loading's power in the next stage's variance: 1 leads to the lasso
    stage_noise: float = 6.0  # stages that differ by less are both worth a say
    ridge_gain: float = 2.0  # with less, a ridge fit would add more noise than signal


settings = Settings()
