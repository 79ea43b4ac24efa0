/* Functions of each row: a link's terms, the families' derivatives, and the loadings' prior. */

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
