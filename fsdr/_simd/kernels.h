/* The interface between _kernels.pyx and the vector code. Nothing here allocates or threads. */
#ifndef FSDR_KERNELS_H
#define FSDR_KERNELS_H

#include <stddef.h>

#define MAX_PANEL 32 /* the widest panel of any instruction set: scratch is sized for it */
#define TILE 64      /* rows that meet a panel at once: their 16 KB of results stay in L1 */
#define STRIP 128    /* left rows in one task of the pair sum, which share each tile's fetch */
#define LOG2_E 1.4426950408889634

/* Rows of adjacent doubles. An absent matrix has no data and no columns. */
typedef struct {
    double *data;
    ptrdiff_t rows, columns, stride;
} matrix;

/* One side of a pair sum. A point's offset is log2(weight * exp(-|point|^2 / 2)). */
typedef struct {
    matrix points, factors;
    double *offsets;
} cloud;

typedef struct {
    cloud left, right;
    int triangle;
    matrix values, product;
    double *row_sums;
} pair_job;

/* A Gram matrix that is being summed, in `gram_cells` aligned doubles that start as zeros. */
typedef struct {
    double *data;
    ptrdiff_t rows;
    int is_symmetric;
} gram_sums;

/* What is kept of a projected point: all of it, its squared length, or its dot with the point. */
typedef enum { WHOLE, SQUARED, QUADRATIC } reduction;

/* _reference.py says what each computes. Scratch is aligned to 64 bytes and sized below. */
typedef struct {
    const char *name;
    /* The STRIP left rows from `first`: writes their results, and their share of column sums. */
    void (*pair_strip)(const pair_job *job, ptrdiff_t first, double *column_sums, double *scratch);
    void (*waves)(matrix points, matrix frequencies, matrix result, double *scratch);
    void (*wave_sums)(matrix points, matrix frequencies, matrix values, matrix result,
                      double *scratch);
    /* 2 asinh(z / 2), and its derivative. */
    void (*squash)(const double *z, ptrdiff_t count, double *squashed, double *slopes);
    void (*student)(const double *residuals, const double *log_scales, double df, double spread,
                    matrix result);
    void (*softmax)(matrix values, matrix y, matrix contrasts, const double *log_shares,
                    matrix powers, matrix result, double *scratch);
    void (*shrinkage)(const double *squares, const double *variances, const double *widths,
                      matrix priors, double *evidence, matrix result, double *scratch);
    ptrdiff_t (*farthest)(matrix points, ptrdiff_t centre, double *nearest);
    void (*count_below)(matrix ordered, matrix values, ptrdiff_t *counts);
    /* result = coef terms' */
    void (*dots)(matrix terms, matrix coef, matrix result);
    /* Each slope has two rows of `moments`, and each index two of `squashed`. */
    void (*chain_rule)(matrix moments, matrix squashed, matrix coef, matrix score,
                       matrix information, const double *weights, matrix result, double *scratch);
    /* Points are columns of their matrix, and centres are rows of theirs. */
    void (*bumps)(matrix points, matrix centres, matrix precisions, matrix result,
                  double *scratch);
    void (*add_gram)(matrix left, matrix right, const double *weights, gram_sums sums,
                     double *scratch);
    /* Adds `count` of them that lie `step` doubles apart, in order. */
    void (*total_gram)(gram_sums sums, ptrdiff_t count, ptrdiff_t step, matrix result);
    void (*project)(matrix points, const double *origin, matrix map, reduction how, matrix result,
                    double *scratch);
    void (*add_to_levels)(matrix rows, const int *codes, ptrdiff_t factors, ptrdiff_t factor,
                          const double *score, const double *weights, matrix table);
    void (*add_level_variances)(matrix rows, const int *codes, ptrdiff_t factors,
                                const double *variances, matrix table, double *result);
    /* Returns whether A is positive definite. */
    int (*inverse_root)(matrix A, matrix result, double *scratch);
} kernel_set;

static inline ptrdiff_t round_up(ptrdiff_t n, ptrdiff_t step) {
    return (n + step - 1) / step * step;
}

/* Doubles of scratch. `columns` counts those of the points, factors and values together. */
static inline ptrdiff_t pair_scratch(ptrdiff_t columns) {
    return (columns + 2) * STRIP + 3 * TILE * MAX_PANEL;
}

static inline ptrdiff_t wave_scratch(ptrdiff_t point_columns, ptrdiff_t value_columns) {
    return (point_columns + 2 * value_columns + 2 * TILE) * MAX_PANEL;
}

static inline ptrdiff_t bump_scratch(ptrdiff_t centres, ptrdiff_t columns) {
    return 2 * round_up(centres, MAX_PANEL) * columns;
}

#define GRAM_SCRATCH (TILE * MAX_PANEL)

static inline ptrdiff_t gram_cells(ptrdiff_t rows, ptrdiff_t columns) {
    return rows * round_up(columns, MAX_PANEL);
}

static inline ptrdiff_t project_scratch(ptrdiff_t rows, ptrdiff_t columns) {
    return GRAM_SCRATCH + gram_cells(rows, columns) + gram_cells(TILE, rows) + columns;
}

static inline ptrdiff_t root_scratch(ptrdiff_t rows) {
    return (2 * round_up(rows, MAX_PANEL) + 8) * rows;
}

extern const kernel_set fsdr_baseline, fsdr_avx2, fsdr_avx512;

#endif
