/* The primitives, written once and compiled for each instruction set. */
#include "panel.h"

/* Take lines from the front of the scratch. */
INLINE line *take(double **scratch, ptrdiff_t count) {
    line *lines = (line *)*scratch;
    *scratch += count * PANEL;
    return lines;
}

/* Turn the exponents of tile[begin .. end) into weights, and add them up both ways. */
INLINE void exponentiate(line *tile, const line *scales, const double *offsets, ptrdiff_t begin,
                         ptrdiff_t end, line *row_sums, vec *column_sums) {
    line sums = *row_sums;
    for (ptrdiff_t j = begin; j < end; j++) {
        vec offset = splat(offsets[j]), column = column_sums[j];
        EACH_VECTOR(v) {
            vec weight = exp2_vec(tile[j].part[v] + offset);
            if (scales) weight *= scales[j].part[v];
            tile[j].part[v] = weight;
            sums.part[v] += weight;
            column += weight;
        }
        column_sums[j] = column;
    }
    *row_sums = sums;
}

/* Scale the square that straddles the diagonal: 1 above it, 1/2 on it and 0 below. */
INLINE void mask_diagonal(line *scales, ptrdiff_t count, int has_factors) {
    double ramp[2 * PANEL];
    for (int i = 0; i < 2 * PANEL; i++) ramp[i] = i < PANEL ? 1 : i == PANEL ? 0.5 : 0;
    for (ptrdiff_t j = 0; j < count; j++)
        EACH_VECTOR(v) {
            vec mask = load(ramp + PANEL - j + v * LANES);
            if (has_factors) mask *= scales[j].part[v];
            scales[j].part[v] = mask;
        }
}

static TARGET void pair_strip(const pair_job *job, ptrdiff_t first, double *column_sums,
                              double *scratch) {
    const cloud left = job->left, right = job->right;
    const ptrdiff_t d = left.points.columns, c = left.factors.columns, k = job->values.columns;
    const ptrdiff_t panels = (least(STRIP, left.points.rows - first) + PANEL - 1) / PANEL;
    line *points = take(&scratch, panels * d), *factors = take(&scratch, panels * c);
    line *offsets = take(&scratch, panels), *tile = take(&scratch, TILE);
    line *scales = take(&scratch, TILE), *row_sums = take(&scratch, panels);
    line *products = take(&scratch, panels * k);
    vec *columns = (vec *)scratch;

    memset(row_sums, 0, panels * sizeof(line));
    memset(products, 0, panels * k * sizeof(line));
    for (ptrdiff_t a = 0, i = first; a < panels; a++, i += PANEL) {
        pack(left.points, i, LOG2_E, points + a * d);
        if (c) pack(left.factors, i, 1, factors + a * c);
        for (int lane = 0; lane < PANEL; lane++)
            lanes_of(offsets + a)[lane] =
                i + lane < left.points.rows ? left.offsets[i + lane] : -INFINITY;
    }

    for (ptrdiff_t j = job->triangle ? first : 0; j < right.points.rows; j += TILE) {
        const ptrdiff_t end = least(j + TILE, right.points.rows);
        memset(columns, 0, TILE * sizeof(vec));
        for (ptrdiff_t a = 0, i = first; a < panels; a++, i += PANEL) {
            const int on_diagonal = job->triangle && i >= j;
            const ptrdiff_t begin = on_diagonal ? i : j, count = end - begin;
            if (count <= 0) break;
            multiply(row_dots(points + a * d, right.points, begin, count, offsets + a, tile));
            if (c) multiply(row_dots(factors + a * c, right.factors, begin, count, &zeros, scales));
            const ptrdiff_t masked = on_diagonal ? least(PANEL, count) : 0;
            if (masked) mask_diagonal(scales, masked, c > 0);
            const ptrdiff_t scaled = c ? count : masked;
            vec *sums = columns + (begin - j);
            exponentiate(tile, scales, right.offsets + begin, 0, scaled, row_sums + a, sums);
            exponentiate(tile, NULL, right.offsets + begin, scaled, count, row_sums + a, sums);
            multiply(row_combination(tile, job->values, begin, count, products + a * k));
        }
        for (ptrdiff_t i = j; i < end; i++) column_sums[i] = sum_lanes(columns[i - j]);
    }

    for (ptrdiff_t a = 0, i = first; a < panels; a++, i += PANEL) {
        unpack(products + a * k, job->product, i);
        unpack(row_sums + a, (matrix){job->row_sums, left.points.rows, 1, 1}, i);
    }
}

/* The waves of a panel of frequencies, in units of pi, at `count` points. */
INLINE void wave_tile(const line *frequencies, matrix points, ptrdiff_t first, ptrdiff_t count,
                      line *cosines, line *sines) {
    multiply(row_dots(frequencies, points, first, count, &zeros, cosines));
    for (ptrdiff_t i = 0; i < count; i++)
        EACH_VECTOR(v) cos_sin_pi(cosines[i].part[v], &cosines[i].part[v], &sines[i].part[v]);
}

static TARGET void waves(matrix points, matrix frequencies, matrix result, double *scratch) {
    const ptrdiff_t m = frequencies.rows;
    line *panel = take(&scratch, points.columns);
    line *cosines = take(&scratch, TILE), *sines = take(&scratch, TILE);
    for (ptrdiff_t f = 0; f < m; f += PANEL) {
        pack(frequencies, f, M_1_PI, panel);
        for (ptrdiff_t first = 0; first < points.rows; first += TILE) {
            const ptrdiff_t count = least(TILE, points.rows - first);
            wave_tile(panel, points, first, count, cosines, sines);
            for (ptrdiff_t i = 0; i < count; i++) {
                store_line(row_of(result, first + i) + f, cosines + i, m - f);
                store_line(row_of(result, first + i) + m + f, sines + i, m - f);
            }
        }
    }
}

static TARGET void wave_sums(matrix points, matrix frequencies, matrix values, matrix result,
                             double *scratch) {
    const ptrdiff_t m = frequencies.rows, k = values.columns;
    const ptrdiff_t step = TILE / 2; /* two tiles share the L1 cache */
    line *panel = take(&scratch, points.columns), *sums = take(&scratch, 2 * k);
    line *cosines = take(&scratch, step), *sines = take(&scratch, step);
    for (ptrdiff_t f = 0; f < m; f += PANEL) {
        pack(frequencies, f, M_1_PI, panel);
        memset(sums, 0, 2 * k * sizeof(line));
        for (ptrdiff_t first = 0; first < points.rows; first += step) {
            const ptrdiff_t count = least(step, points.rows - first);
            wave_tile(panel, points, first, count, cosines, sines);
            multiply(row_combination(cosines, values, first, count, sums));
            multiply(row_combination(sines, values, first, count, sums + k));
        }
        unpack(sums, (matrix){result.data, m, k, result.stride}, f);
        unpack(sums + k, (matrix){row_of(result, m), m, k, result.stride}, f);
    }
}

static TARGET void squash(const double *z, ptrdiff_t count, double *squashed, double *slopes) {
    for (ptrdiff_t i = 0; i < count; i += LANES) {
        vec half = load_first(z + i, count - i) / 2, root = sqrt_vec(1 + half * half);
        bits sign = (bits)half & (bits)splat(-0.0);
        vec size = 2 * log_vec((vec)((bits)half ^ sign) + root);
        store_first(squashed + i, (vec)((bits)size ^ sign), count - i);
        store_first(slopes + i, 1 / root, count - i);
    }
}

static TARGET void student(const double *residuals, const double *log_scales, double df,
                           double spread, matrix result) {
    for (ptrdiff_t i = 0, n = result.columns; i < n; i += LANES) {
        vec log_scale = load_first(log_scales + i, n - i), inverse = exp2_vec(-LOG2_E * log_scale);
        vec e = load_first(residuals + i, n - i) * inverse, ratio = 1 + e * e * (1 / spread);
        vec weight = (df + 1) / spread / ratio;
        vec rows[] = {(df + 1) / 2 * log_vec(ratio) + log_scale, weight * e * inverse,
                      weight * e * e - 1, (df + 1) / (df + 3) * weight * inverse * inverse,
                      splat(2 * df / (df + 3))};
        UNROLLED for (int k = 0; k < LENGTH(rows); k++)
            store_first(row_of(result, k) + i, rows[k], n - i);
    }
}

/* Four rows against `height` of the coefficients, a constant, so that the sums stay in registers. */
INLINE void dot_block(matrix terms, matrix coef, matrix result, ptrdiff_t first, ptrdiff_t k,
                      int height) {
    const double *row[4];
    vec sums[2][4] = {{{0}}};
    UNROLLED for (int i = 0; i < 4; i++) row[i] = row_of(terms, least(first + i, terms.rows - 1));
    ptrdiff_t c = 0, rest = terms.columns % LANES;
    for (; c + LANES <= terms.columns; c += LANES)
        UNROLLED for (int j = 0; j < height; j++)
            UNROLLED for (int i = 0; i < 4; i++)
                sums[j][i] += load(row[i] + c) * load(row_of(coef, k + j) + c);
    UNROLLED for (int j = 0; j < height; j++)
        UNROLLED for (int i = 0; i < 4; i++) {
            if (rest)
                sums[j][i] += load_first(row[i] + c, rest) * load_first(row_of(coef, k + j) + c, rest);
            row_of(result, k + j)[least(first + i, terms.rows - 1)] = sum_lanes(sums[j][i]);
        }
}

static TARGET void dots(matrix terms, matrix coef, matrix result) {
    for (ptrdiff_t first = 0; first < terms.rows; first += 4) {
        for (ptrdiff_t k = 0; k + 1 < coef.rows; k += 2) dot_block(terms, coef, result, first, k, 2);
        if (coef.rows % 2) dot_block(terms, coef, result, first, coef.rows - 1, 1);
    }
}

/* Four points at a time, whose exponentials overlap. Differences lose no digits far from zero. */
static TARGET void bumps(matrix points, matrix centres, matrix precisions, matrix result,
                         double *scratch) {
    const ptrdiff_t d = points.rows, n = points.columns, m = centres.rows;
    line *panels = take(&scratch, (m + PANEL - 1) / PANEL * d), *rates = (line *)scratch;
    for (ptrdiff_t c = 0; c < m; c += PANEL) {
        pack(centres, c, 1, panels + c / PANEL * d);
        pack(precisions, c, -LOG2_E / 2, rates + c / PANEL * d);
    }
    for (ptrdiff_t first = 0; first < n; first += 4) {
        const double *point[4];
        double *out[4];
        UNROLLED for (int i = 0; i < 4; i++) {
            point[i] = points.data + least(first + i, n - 1);
            out[i] = row_of(result, least(first + i, n - 1));
        }
        for (size_t c = 0; c < (size_t)m; c += LANES) {
            const line *panel = panels + c / PANEL * d, *rate = rates + c / PANEL * d;
            vec exponents[4] = {{0}};
            for (ptrdiff_t k = 0; k < d; k++)
                UNROLLED for (int i = 0; i < 4; i++) {
                    vec gap = panel[k].part[c % PANEL / LANES] - point[i][k * points.stride];
                    exponents[i] += gap * gap * rate[k].part[c % PANEL / LANES];
                }
            UNROLLED for (int i = 0; i < 4; i++)
                store_first(out[i] + c, exp2_vec(exponents[i]), m - c);
        }
    }
}

/* Here the lanes are columns of `right`, and a panel's lines are its weighted rows. */
static TARGET void gram(matrix left, matrix right, const double *weights, matrix result,
                        double *scratch) {
    const ptrdiff_t a = left.columns, b = right.columns, panels = (b + PANEL - 1) / PANEL;
    const int symmetric = left.data == right.data && left.stride == right.stride && a == b;
    line *tile = take(&scratch, TILE), *sums = take(&scratch, panels * a);
    memset(sums, 0, panels * a * sizeof(line));
    for (ptrdiff_t first = 0; first < left.rows; first += TILE) {
        const ptrdiff_t count = least(TILE, left.rows - first);
        for (ptrdiff_t c = 0; c < b; c += PANEL) {
            for (ptrdiff_t i = first; i < first + count; i++)
                load_line(&tile[i - first], row_of(right, i) + c, weights ? weights[i] : 1, b - c);
            product p = row_combination(tile, left, first, count, sums + c / PANEL * a);
            p.high = vectors_for(b - c);
            if (symmetric) p.count = least(a, c + LANES);
            multiply(p);
            /* Down the diagonal, each further LANES rows of the result need one vector fewer. */
            while (symmetric && ++p.low < p.high) {
                p.numbers += p.count;
                p.start = p.out += p.count;
                p.count = least(LANES, a - c - p.low * LANES);
                multiply(p);
            }
        }
    }
    for (ptrdiff_t i = 0; i < a; i++) {
        for (ptrdiff_t c = 0; c < b; c += PANEL)
            store_line(row_of(result, i) + c, sums + c / PANEL * a + i, b - c);
        for (ptrdiff_t j = 0; symmetric && j < i; j++) row_of(result, i)[j] = row_of(result, j)[i];
    }
}

static TARGET void project(matrix points, const double *origin, matrix map, int squared,
                           matrix result, double *scratch) {
    const ptrdiff_t d = map.rows, k = map.columns, panels = (k + PANEL - 1) / PANEL;
    line *tile = take(&scratch, TILE), *columns = take(&scratch, panels * d);
    const matrix centred = {scratch, TILE, d, round_up(d, LANES)};
    ptrdiff_t *depths = (ptrdiff_t *)row_of(centred, TILE);
    for (ptrdiff_t a = 0; a < panels; a++) {
        depths[a] = 0; /* a whitening is triangular, so most panels end in rows of zeros */
        for (ptrdiff_t i = 0; i < d; i++) {
            load_line(columns + a * d + i, row_of(map, i) + a * PANEL, 1, k - a * PANEL);
            if (memcmp(columns + a * d + i, &zeros, sizeof(line))) depths[a] = i + 1;
        }
    }
    for (ptrdiff_t first = 0; first < points.rows; first += TILE) {
        const ptrdiff_t count = least(TILE, points.rows - first);
        for (ptrdiff_t i = 0; origin && i < count; i++)
            for (ptrdiff_t c = 0; c < d; c += LANES) {
                vec point = load_first(row_of(points, first + i) + c, d - c);
                *(vec *)(row_of(centred, i) + c) = point - load_first(origin + c, d - c);
            }
        for (ptrdiff_t a = 0, c = 0; a < panels; a++, c += PANEL) {
            product p = row_dots(columns + a * d, origin ? centred : points, origin ? 0 : first,
                                 count, &zeros, tile);
            p.depth = depths[a];
            p.high = vectors_for(k - c);
            multiply(p);
            for (ptrdiff_t i = 0; i < count; i++) {
                double *out = row_of(result, first + i);
                if (!squared) {
                    store_line(out + c, tile + i, k - c);
                    continue;
                }
                vec squares = {0};
                for (int v = 0; v < p.high; v++) squares += tile[i].part[v] * tile[i].part[v];
                *out = (a ? *out : 0) + sum_lanes(squares);
            }
        }
    }
}

/* Eliminate [A | I] down to [U | inverse of U'], where A = U'U, a band of rows at a time.
   A band is non-zero in the panels of I up to the diagonal's, and in those of A from it on. */
static TARGET int inverse_root(matrix A, matrix result, double *scratch) {
    enum { BAND = PANEL < 8 ? PANEL : 8 };
    const ptrdiff_t m = A.rows, panels = (m + PANEL - 1) / PANEL;
    line *inverse = take(&scratch, panels * m), *upper = take(&scratch, panels * m);
    double *multipliers = scratch;
    for (ptrdiff_t first = 0; first < m; first += BAND) {
        const ptrdiff_t end = least(first + BAND, m), home = first / PANEL;
        line *diagonal = upper + home * m;
        for (ptrdiff_t i = first; i < end; i++) {
            for (ptrdiff_t c = 0; c <= home; c++) inverse[c * m + i] = zeros;
            lanes_of(inverse + home * m + i)[i % PANEL] = 1;
            for (ptrdiff_t c = home; c < panels; c++)
                load_line(upper + c * m + i, row_of(A, i) + c * PANEL, 1, m - c * PANEL);
        }
        for (ptrdiff_t k = 0; k < first; k++)
            for (int j = 0; j < BAND; j++)
                multipliers[k * BAND + j] = -lanes_of(diagonal + k)[first % PANEL + j];
        for (ptrdiff_t c = 0; c <= panels; c++) {
            line *rows = c <= home ? inverse + c * m : upper + (c - 1) * m;
            const ptrdiff_t top = c <= home ? c * PANEL : 0;
            const matrix earlier = {multipliers, first, end - first, BAND};
            multiply(row_combination(rows + top, earlier, top, first - top, rows + first));
        }
        for (ptrdiff_t i = first; i < end; i++) {
            const line pivots = diagonal[i];
            const double *pivot = (const double *)&pivots + i % PANEL;
            if (!(*pivot > 0 && *pivot < INFINITY)) return 0;
            const double scale = 1 / sqrt(*pivot);
            for (ptrdiff_t c = 0; c <= panels; c++) {
                line *rows = c <= home ? inverse + c * m : upper + (c - 1) * m, row;
                EACH_VECTOR(v) rows[i].part[v] = row.part[v] = rows[i].part[v] * scale;
                for (ptrdiff_t j = i + 1; j < end; j++) {
                    const double multiplier = pivot[j - i] * scale;
                    EACH_VECTOR(v) rows[j].part[v] -= row.part[v] * multiplier;
                }
            }
            for (ptrdiff_t c = 0; c < m; c += PANEL)
                store_line(row_of(result, i) + c,
                           c <= i ? inverse + c / PANEL * m + i : &zeros, m - c);
        }
    }
    return 1;
}

const kernel_set KERNEL_SET = {NAME, pair_strip, waves, wave_sums, squash, student, dots, bumps,
                               gram, project, inverse_root};
