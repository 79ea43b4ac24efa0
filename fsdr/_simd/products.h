/* Products of rows with columns or with codes, and the Cholesky factor. */

/* LANES rows against `height` coefficients, a constant, so that the sums stay in registers. */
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
                sums[j][i] +=
                    load_first(row[i] + c, rest) * load_first(row_of(coef, k + j) + c, rest);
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
        for (ptrdiff_t i = 0; i < sums.rows && !(sums.is_symmetric && i >= c + PANEL); i++) {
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
