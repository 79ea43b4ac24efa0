/* The pair sum and the waves, which the Fourier estimators rest on. */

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
