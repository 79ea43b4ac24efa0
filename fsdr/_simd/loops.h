/* The primitives, written once and compiled for each instruction set. */
#include "panel.h"

#include "links.h"
#include "pairs.h"
#include "products.h"

const kernel_set KERNEL_SET = {
    NAME, pair_strip, waves, wave_sums, squash, student, softmax, shrinkage, farthest, count_below,
    dots, chain_rule, bumps, add_gram, total_gram, project, add_to_levels, add_level_variances,
    inverse_root};
