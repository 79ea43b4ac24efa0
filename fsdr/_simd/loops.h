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

/* `powers` has a row for one, each function and each pair, and a column for each class. */
static TARGET void softmax(matrix values, matrix y, matrix contrasts, const double *log_shares,
                           matrix powers, matrix result, double *scratch) {
    const ptrdiff_t k = values.rows, classes = contrasts.rows;
    line *panel = take(&scratch, k), *odds = take(&scratch, classes);
    line *sums = take(&scratch, powers.rows);
    for (ptrdiff_t first = 0; first < values.columns; first += PANEL) {
        const ptrdiff_t count = values.columns - first;
        for (ptrdiff_t j = 0; j < k; j++) load_line(panel + j, row_of(values, j) + first, 1, count);
        multiply(row_dots(panel, contrasts, 0, classes, &zeros, odds));
        line peak, own;
        EACH_VECTOR(v) peak.part[v] = splat(-INFINITY);
        for (ptrdiff_t c = 0; c < classes; c++)
            EACH_VECTOR(v) peak.part[v] = at_least(odds[c].part[v] += log_shares[c], peak.part[v]);
        for (ptrdiff_t c = 0; c < classes; c++)
            EACH_VECTOR(v) odds[c].part[v] =
                exp2_vec(LOG2_E * at_least(odds[c].part[v] - peak.part[v], splat(-30)));
        multiply(row_dots(odds, powers, 0, powers.rows, &zeros, sums));
        line inverse, *mean = sums + 1, *pair = mean + k;
        EACH_VECTOR(v) {
            inverse.part[v] = 1 / sums->part[v];
            sums->part[v] = peak.part[v] + log_vec(sums->part[v]);
        }
        for (ptrdiff_t j = 0; j < k; j++) {
            EACH_VECTOR(v) mean[j].part[v] *= inverse.part[v];
            for (ptrdiff_t i = 0; i <= j; i++, pair++)
                EACH_VECTOR(v) pair->part[v] =
                    pair->part[v] * inverse.part[v] - mean[j].part[v] * mean[i].part[v];
        }
        for (ptrdiff_t j = 0; j < k; j++) {
            load_line(&own, row_of(y, j) + first, 1, count);
            EACH_VECTOR(v) {
                sums->part[v] -= own.part[v] * panel[j].part[v];
                mean[j].part[v] = own.part[v] - mean[j].part[v];
            }
        }
        for (ptrdiff_t j = 0; j < powers.rows; j++)
            store_line(row_of(result, j) + first, sums + j, count);
    }
}

/* Each width's likelihood for a panel of estimates, and each prior's. */
INLINE void mix(const line *squares, const line *variances, const double *widths, matrix priors,
                int used, line *likelihoods, line *marginals) {
    for (int v = 0; v < used; v++) {
        vec best = splat(-INFINITY);
        for (ptrdiff_t j = 0; j < priors.columns; j++) {
            vec total = widths[j] + variances->part[v];
            likelihoods[j].part[v] = (squares->part[v] / total + log_vec(total)) * (-LOG2_E / 2);
            best = at_least(likelihoods[j].part[v], best);
        }
        for (ptrdiff_t j = 0; j < priors.columns; j++)
            likelihoods[j].part[v] = exp2_vec(likelihoods[j].part[v] - best) + 1e-100;
    }
    product p = row_dots(likelihoods, priors, 0, priors.rows, &zeros, marginals);
    p.high = used;
    multiply(p);
}

/* `evidence` comes in as the priors' log odds. Lanes past the last estimate say nothing. */
static TARGET void shrinkage(const double *all_squares, const double *all_variances,
                             const double *widths, matrix priors, double *evidence, matrix result,
                             double *scratch) {
    const ptrdiff_t p = result.columns, count = priors.rows, w = priors.columns;
    const ptrdiff_t step = 2 + w + count;
    line *beliefs = take(&scratch, w), *panels = (line *)scratch, present;
    for (ptrdiff_t first = 0; first < p; first += PANEL) {
        line *squares = panels + first / PANEL * step, *variances = squares + 1;
        const int used = vectors_for(p - first);
        load_line(squares, all_squares + first, 1, p - first);
        load_line(variances, all_variances + first, 1, p - first);
        for (int i = 0; i < PANEL; i++) lanes_of(&present)[i] = first + i < p;
        EACH_VECTOR(v) variances->part[v] += 1 - present.part[v];
        mix(squares, variances, widths, priors, used, squares + 2, squares + 2 + w);
        for (ptrdiff_t c = 0; c < count; c++) {
            vec logs = {0};
            for (int v = 0; v < used; v++)
                logs += present.part[v] * log_vec(squares[2 + w + c].part[v]);
            evidence[c] += sum_lanes(logs);
        }
    }
    double best = -INFINITY, total = 0;
    for (ptrdiff_t c = 0; c < count; c++) best = evidence[c] > best ? evidence[c] : best;
    for (ptrdiff_t c = 0; c < count; c++)
        total += evidence[c] = exp2_vec(splat(LOG2_E * (evidence[c] - best)))[0];
    for (ptrdiff_t first = 0; first < p; first += PANEL) {
        line *squares = panels + first / PANEL * step, *marginals = squares + 2 + w;
        product back = row_combination(marginals, priors, 0, count, beliefs);
        back.high = vectors_for(p - first);
        for (ptrdiff_t c = 0; c < count; c++)
            for (int v = 0; v < back.high; v++)
                marginals[c].part[v] = evidence[c] / total / marginals[c].part[v];
        memset(beliefs, 0, w * sizeof(line));
        multiply(back);
        for (int v = 0; v < back.high; v++) {
            const ptrdiff_t at = first + v * LANES;
            vec variance = squares[1].part[v], mean = {0}, second = {0};
            for (ptrdiff_t j = 0; j < w; j++) {
                vec kept = widths[j] / (widths[j] + variance);
                vec share = beliefs[j].part[v] * squares[2 + j].part[v] * kept;
                mean += share;
                second += share * kept;
            }
            vec spread = mean + squares->part[v] / variance * (second - mean * mean);
            store_first(row_of(result, 0) + at, mean, p - at);
            store_first(row_of(result, 1) + at, spread, p - at);
        }
    }
}

/* Lower each point's least squared distance for one more centre, and return the farthest point. */
static TARGET ptrdiff_t farthest(matrix points, ptrdiff_t centre, double *nearest) {
    const ptrdiff_t n = points.columns;
    vec position, largest = splat(-1), found = {0};
    for (int lane = 0; lane < LANES; lane++) position[lane] = lane;
    for (ptrdiff_t i = 0; i < n; i += LANES, position += LANES) {
        vec squares = {0}, known = load_first(nearest + i, n - i);
        for (ptrdiff_t k = 0; k < points.rows; k++) {
            vec gap = load_first(row_of(points, k) + i, n - i) - row_of(points, k)[centre];
            squares += gap * gap;
        }
        known = -at_least(squares * (1e-9 * position - 1), -known);
        store_first(nearest + i, known, n - i);
        found = where((bits)(known > largest), position, found);
        largest = at_least(known, largest);
    }
    int best = 0;
    for (int lane = 1; lane < LANES; lane++) best = largest[lane] > largest[best] ? lane : best;
    return found[best];
}

/* Several binary searches go in step, so that none waits for its branch or its load. */
static TARGET void count_below(matrix ordered, matrix values, ptrdiff_t *counts) {
    for (ptrdiff_t first = 0, n = values.columns; first < n; first += 8) {
        ptrdiff_t found[8] = {0};
        double sought[8];
        UNROLLED for (int i = 0; i < 8; i++) sought[i] = values.data[least(first + i, n - 1)];
        for (ptrdiff_t left = ordered.columns, half; left; left -= half) {
            const double *middle = ordered.data + (half = left > 1 ? left / 2 : 1) - 1;
            UNROLLED for (int i = 0; i < 8; i++)
                found[i] += half & -(ptrdiff_t)(middle[found[i]] < sought[i]);
        }
        UNROLLED for (int i = 0; i < 8; i++) counts[least(first + i, n - 1)] = found[i];
    }
}

/* LANES rows against `height` of the coefficients, a constant, so that the sums stay in registers. */
INLINE void dot_block(matrix terms, matrix coef, matrix result, ptrdiff_t first, ptrdiff_t k,
                      int height) {
    const double *row[LANES];
    vec sums[3][LANES] = {{{0}}};
    UNROLLED for (int i = 0; i < LANES; i++)
        row[i] = row_of(terms, least(first + i, terms.rows - 1));
    ptrdiff_t c = 0, rest = terms.columns % LANES;
    for (; c + LANES <= terms.columns; c += LANES)
        UNROLLED for (int i = 0; i < LANES; i++) {
            fetch_ahead(row[i] + c, 2 * LANES * terms.stride);
            UNROLLED for (int j = 0; j < height; j++)
                sums[j][i] += load(row[i] + c) * load(row_of(coef, k + j) + c);
        }
    if (rest)
        UNROLLED for (int i = 0; i < LANES; i++)
            UNROLLED for (int j = 0; j < height; j++)
                sums[j][i] += load_first(row[i] + c, rest) * load_first(row_of(coef, k + j) + c, rest);
    UNROLLED for (int j = 0; j < height; j++)
        store_first(row_of(result, k + j) + first, sum_each(sums[j]), terms.rows - first);
}

static TARGET void dots(matrix terms, matrix coef, matrix result) {
    for (ptrdiff_t first = 0; first < terms.rows; first += LANES) {
        ptrdiff_t k = 0;
        for (; k + 3 <= coef.rows; k += 3) dot_block(terms, coef, result, first, k, 3);
        if (coef.rows - k == 2) dot_block(terms, coef, result, first, k, 2);
        if (coef.rows - k == 1) dot_block(terms, coef, result, first, k, 1);
    }
}

static TARGET void chain_rule(matrix moments, matrix squashed, matrix coef, matrix score,
                              matrix information, const double *weights, matrix result,
                              double *scratch) {
    const ptrdiff_t q = squashed.rows / 2, k = coef.rows, n = result.columns;
    vec *curved = (vec *)scratch, *slopes = curved + k;
#define AT(m, row) load_first(row_of(m, row) + i, n - i)
    for (ptrdiff_t i = 0; i < n; i += LANES) {
        const vec w = load_first(weights + i, n - i);
        for (ptrdiff_t a = 0; a < q; a++) {
            vec *own = slopes + a * k, total = {0};
            for (ptrdiff_t j = 0, at = 2 * a * k; j < k; j++, at += 2) {
                vec pull = AT(moments, at) - AT(squashed, 2 * a) * AT(moments, at + 1);
                own[j] = row_of(coef, j)[1 + a] + AT(squashed, 2 * a + 1) * pull;
                total += own[j] * AT(score, j);
            }
            store_first(row_of(result, a) + i, w * total, n - i);
            for (ptrdiff_t j = 0, pair = 0; j < k; j++) {
                curved[j] = splat(0);
                for (ptrdiff_t other = 0; information.rows > k && other < j; other++, pair++) {
                    curved[j] += AT(information, pair) * own[other];
                    curved[other] += AT(information, pair) * own[j];
                }
                curved[j] += AT(information, pair) * own[j];
                pair += information.rows > 1;
            }
            for (ptrdiff_t b = 0; b <= a; b++) {
                vec sum = {0};
                for (ptrdiff_t j = 0; j < k; j++) sum += curved[j] * slopes[b * k + j];
                store_first(row_of(result, q + a * q + b) + i, w * sum, n - i);
                store_first(row_of(result, q + b * q + a) + i, w * sum, n - i);
            }
        }
    }
}

/* Four points at a time, whose exponentials overlap. Differences lose no digits far from zero. */
INLINE void bump_rows(matrix points, ptrdiff_t d, const vec *centres, const vec *scales,
                      ptrdiff_t m, matrix result) {
    for (ptrdiff_t first = 0, n = points.columns; first < n; first += 4) {
        const double * point[4];
        double * out[4];
        UNROLLED for (int i = 0; i < 4; i++) {
            point[i] = points.data + least(first + i, n - 1);
            out[i] = row_of(result, least(first + i, n - 1));
        }
        for (ptrdiff_t c = 0, at = 0; c < m; c += LANES, at += d) {
            vec exponents[4] = {{0}};
            for (ptrdiff_t k = 0; k < d; k++)
                UNROLLED for (int i = 0; i < 4; i++) {
                    vec gap = centres[at + k] - scales[at + k] * point[i][k * points.stride];
                    exponents[i] -= gap * gap;
                }
            UNROLLED for (int i = 0; i < 4; i++) exponents[i] = exp2_vec(exponents[i]);
            UNROLLED for (int i = 0; i < 4; i++) store_first(out[i] + c, exponents[i], m - c);
        }
    }
}

static TARGET void bumps(matrix points, matrix centres, matrix precisions, matrix result,
                         double *scratch) {
    const ptrdiff_t d = points.rows, m = centres.rows, count = round_up(m, LANES) / LANES * d;
    vec *scaled = (vec *)scratch, *scales = scaled + count;
    memset(scaled, 0, 2 * count * sizeof(vec));
    for (ptrdiff_t c = 0; c < m; c++)
        for (ptrdiff_t k = 0; k < d; k++) {
            scaled[c / LANES * d + k][c % LANES] = row_of(centres, c)[k];
            scales[c / LANES * d + k][c % LANES] = row_of(precisions, c)[k];
        }
    for (ptrdiff_t j = 0; j < count; j++) scaled[j] *= scales[j] = sqrt_vec(LOG2_E / 2 * scales[j]);
    switch (d) {
    case 1: bump_rows(points, 1, scaled, scales, m, result); break;
    case 2: bump_rows(points, 2, scaled, scales, m, result); break;
    case 3: bump_rows(points, 3, scaled, scales, m, result); break;
    default: bump_rows(points, d, scaled, scales, m, result);
    }
}

/* Here the lanes are columns of `right`, and a panel's lines are its weighted rows. */
static TARGET void add_gram(matrix left, matrix right, const double *weights, gram_sums sums,
                            double *scratch) {
    const ptrdiff_t a = left.columns, b = right.columns;
    line *tile = (line *)scratch;
    for (ptrdiff_t first = 0; first < left.rows; first += TILE) {
        const ptrdiff_t count = least(TILE, left.rows - first);
        for (ptrdiff_t c = 0; c < b; c += PANEL) {
            load_lines(tile, right, weights, first, count, c);
            line *out = (line *)sums.data + c / PANEL * sums.rows;
            product p = row_combination(tile, left, first, count, out);
            p.high = vectors_for(b - c);
            if (sums.is_symmetric) p.count = least(a, c + LANES);
            multiply(p);
            /* Down the diagonal, each further LANES rows of the result need one vector fewer. */
            while (sums.is_symmetric && ++p.low < p.high) {
                p.numbers += p.count;
                p.start = p.out += p.count;
                p.count = least(LANES, a - c - p.low * LANES);
                multiply(p);
            }
        }
    }
}

static TARGET void total_gram(gram_sums sums, ptrdiff_t count, ptrdiff_t step, matrix result) {
    for (ptrdiff_t c = 0; c < result.columns; c += PANEL)
        for (ptrdiff_t i = 0; i < (sums.is_symmetric ? least(c + PANEL, sums.rows) : sums.rows); i++) {
            line *own = (line *)sums.data + c / PANEL * sums.rows + i, total = *own;
            for (ptrdiff_t k = 1; k < count; k++)
                EACH_VECTOR(v) total.part[v] += own[k * step / PANEL].part[v];
            store_line(row_of(result, i) + c, &total, result.columns - c);
        }
    for (ptrdiff_t i = 0; sums.is_symmetric && i < sums.rows; i++)
        for (ptrdiff_t j = 0; j < i; j++) row_of(result, i)[j] = row_of(result, j)[i];
}

static TARGET void project(matrix points, const double *origin, matrix map, reduction how,
                           matrix result, double *scratch) {
    const ptrdiff_t d = map.rows, k = map.columns, panels = (k + PANEL - 1) / PANEL;
    line *tile = take(&scratch, TILE), *columns = take(&scratch, panels * d);
    const matrix centred = {scratch, TILE, d, round_up(d, LANES)};
    ptrdiff_t *depths = (ptrdiff_t *)row_of(centred, TILE);
    for (ptrdiff_t a = 0; a < panels; a++) {
        line *panel = columns + a * d; /* of a triangular map, most end in rows of zeros */
        for (ptrdiff_t i = 0; i < d; i++)
            load_line(panel + i, row_of(map, i) + a * PANEL, 1, k - a * PANEL);
        for (depths[a] = d; depths[a] && !memcmp(panel + depths[a] - 1, &zeros, sizeof(line));)
            depths[a]--;
    }
    for (ptrdiff_t first = 0; first < points.rows; first += TILE) {
        const ptrdiff_t count = least(TILE, points.rows - first);
        vec totals[TILE];
        if (how) memset(totals, 0, sizeof totals);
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
            for (ptrdiff_t i = 0; !how && i < count; i++)
                store_line(row_of(result, first + i) + c, tile + i, k - c);
            for (int v = 0, at = c; how && v < p.high; v++, at += LANES)
                for (ptrdiff_t i = 0; i < count; i++) {
                    const double *point = row_of(points, first + i) + at;
                    vec image = tile[i].part[v];
                    totals[i] += image * (how == SQUARED ? image : load_first(point, k - at));
                }
        }
        for (ptrdiff_t i = 0; how && i < count; i += LANES)
            store_first(result.data + first + i, sum_each(totals + i), count - i);
    }
}

/* A row's levels are its `factors` codes. Each has a row of `table`: d numbers, then pairs. */
static TARGET void add_to_levels(matrix rows, const int *codes, ptrdiff_t factors, ptrdiff_t f,
                                 const double *score, const double *weights, matrix table) {
    const ptrdiff_t d = rows.columns;
    for (ptrdiff_t i = 0; i < rows.rows; i++, codes += factors) {
        double *sums = row_of(table, codes[f]) + 2, weight = weights[i];
        sums[-2] += score[i];
        sums[-1] += weight;
        for (ptrdiff_t c = 0; c < d; c++) sums[c] += weight * row_of(rows, i)[c];
        for (ptrdiff_t j = 0; j < f; j++) sums[d + codes[j]] += weight;
    }
}

static TARGET void add_level_variances(matrix rows, const int *codes, ptrdiff_t factors,
                                       const double *variances, matrix table, double *result) {
    const ptrdiff_t d = rows.columns;
    for (ptrdiff_t i = 0; i < rows.rows; i++, codes += factors) {
        vec mixed = {0};
        double own = 0;
        for (ptrdiff_t c = 0; c < d; c += LANES) {
            vec sum = {0};
            for (ptrdiff_t f = 0; f < factors; f++)
                sum += load_first(row_of(table, codes[f]) + c, d - c);
            mixed += sum * load_first(row_of(rows, i) + c, d - c);
        }
        for (ptrdiff_t f = 0; f < factors; f++) {
            const double *pairs = row_of(table, codes[f]) + d;
            double sum = variances[codes[f]] / 2;
            for (ptrdiff_t j = 0; j < f; j++) sum += pairs[codes[j]];
            own += sum;
        }
        result[i] += 2 * (own + sum_lanes(mixed));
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

const kernel_set KERNEL_SET = {
    NAME, pair_strip, waves, wave_sums, squash, student, softmax, shrinkage, farthest, count_below,
    dots, chain_rule, bumps, add_gram, total_gram, project, add_to_levels, add_level_variances,
    inverse_root};
