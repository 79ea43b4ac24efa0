# The primitives that pass over rows.

def link_terms(indices, centres, precisions, columns=None, int threads=1):
    cdef Terms terms = Terms()
    terms.indices, terms.centres, terms.precisions = indices, centres, precisions
    terms.others = columns
    terms.shape = indices.shape[1], len(centres) + (0 if columns is None else len(columns))
    has_bumps = len(centres) > 1 + len(indices)
    if not has_bumps or terms.shape[0] * terms.shape[1] <= MOST_STORED_CELLS:
        return terms.stored(threads)
    terms.indices = np.array(indices, np.float64, order="C")
    Call(terms)  # checks the shapes
    return terms


cdef void gram_tile(
    const slab_job *job, ptrdiff_t first, matrix rows, double *scratch
) noexcept nogil:
    cdef matrix right = rows_of(job.more, first, rows.rows) if job.more.data else rows
    cdef gram_sums sums = gram_sums(sums_at(job, first), rows.columns, not job.more.data)
    active.add_gram(rows, right, columns_of(job.weights, first, 0).data, sums, scratch)


cdef void whole_gram(
    matrix left, matrix right, const double *weights, matrix out, double *scratch
) noexcept nogil:
    cdef bint is_symmetric = (
        left.data == right.data and left.stride == right.stride and out.rows == out.columns
    )
    cdef gram_sums sums = gram_sums(scratch + GRAM_SCRATCH, out.rows, is_symmetric)
    memset(sums.data, 0, gram_cells(out.rows, out.columns) * sizeof(double))
    active.add_gram(left, right, weights, sums, scratch)
    active.total_gram(sums, 1, 0, out)


cdef void batch_gram_task(const void *given, ptrdiff_t i, double *scratch) noexcept nogil:
    cdef const slab_job *job = <const slab_job *>given
    cdef matrix left = job.source.rows, right = job.more, weights = job.weights
    left.data += i * job.steps[0]
    right.data += i * job.steps[1]
    weights = rows_of(matrix(weights.data, 0, 0, job.steps[2]), i, 1)
    whole_gram(left, right, weights.data, rows_of(job.out, i * left.columns, left.columns), scratch)


cdef batch_gram(left, right, weights, int threads):
    cdef Call call = Call()
    cdef slab_job *job = &call.job
    cdef Stack a = as_stack(left, 2, True), b = a if right is left else as_stack(right, 2, True)
    cdef Stack w = ABSENT if weights is None else as_stack(weights, 1, True)
    job.source.rows, job.more, job.weights = a.first, b.first, w.first
    job.steps[0], job.steps[1], job.steps[2] = a.step, b.step, w.step
    cdef ptrdiff_t rows = a.first.columns, columns = b.first.columns
    result = call.result(&job.out, a.count * rows, columns)
    cdef double work = a.count * a.first.rows * (rows + 8.0) * (columns + 16)
    threads = threads if work > 4 * WORK_PER_THREAD else 1
    call.run(batch_gram_task, a.count, threads, GRAM_SCRATCH + gram_cells(rows, columns))
    return result.reshape(a.count, rows, columns)


def gram(left, right, weights=None, int threads=1):
    cdef int axes = len(left.shape) - 1
    require(left.shape[:axes] == right.shape[:axes])
    require(weights is None or left.shape[:axes] == weights.shape)
    if axes == 2:
        return batch_gram(left, right, weights, threads)
    cdef Call call = Call(left)
    cdef slab_job *job = &call.job
    cdef bint is_symmetric = right is left
    job.more, job.weights = call.view(None if is_symmetric else right, 2), call.view(weights, 1)
    cdef ptrdiff_t rows = left.shape[1], columns = right.shape[1]
    result = call.result(&job.out, rows, columns)
    cdef double work = (rows + 8) * (columns + 16) / (1.0 + is_symmetric)
    call.walk(gram_tile, work, threads, GRAM_SCRATCH, gram_cells(rows, columns))
    active.total_gram(gram_sums(job.sums, rows, is_symmetric), job.slabs, job.cells, job.out)
    return result


cdef void project_tile(
    const slab_job *job, ptrdiff_t first, matrix rows, double *scratch
) noexcept nogil:
    active.project(rows, job.centres.data, job.coef, WHOLE, rows_of(job.out, first, 0), scratch)


def project(points, origin, directions, int threads=1):
    cdef bint batched = len(points.shape) == 3
    cdef Call call = Call(None if batched else points)
    cdef Stack x = as_stack(points, 2, True) if batched else ABSENT
    cdef Stack b = as_stack(directions, 2, batched)
    cdef Stack o = ABSENT if origin is None else as_stack(origin, 1, batched)
    cdef ptrdiff_t d = b.first.rows, k = b.first.columns, i
    require(points.shape[:batched] + points.shape[1 + batched :] == directions.shape[: 1 + batched])
    require(origin is None or origin.shape == directions.shape[: 1 + batched])
    result = np.empty(points.shape[: 1 + batched] + (k,))
    cdef Stack out = as_stack(result, 2, batched)
    for i in range(out.count):
        if batched:
            call.job.source.rows, call.job.n = x.at(i), x.first.rows
        call.job.centres, call.job.coef, call.job.out = o.at(i), b.at(i), out.at(i)
        call.walk(project_tile, (d + 8) * (k + 16), threads, project_scratch(d, k))
    return result


cdef void values_tile(
    const slab_job *job, ptrdiff_t first, matrix rows, double *scratch
) noexcept nogil:
    cdef matrix out = columns_of(job.out, first, rows.rows)
    cdef const double *effects
    cdef const int *codes
    cdef ptrdiff_t i, k, f
    active.dots(rows, job.coef, out)
    for k in range(out.rows):
        effects = row_of(job.coef, k) + rows.columns
        for f in range(job.factors):
            codes = job.codes + first * job.factors + f
            for i in range(rows.rows):
                row_of(out, k)[i] += effects[codes[i * job.factors]]


def linear_values(columns, codes, coef, int threads=1):
    cdef Call call = Call(columns)
    cdef slab_job *job = &call.job
    job.coef = call.view(coef, 2)
    cdef ptrdiff_t d = job.source.rows.columns, levels = job.coef.columns - d
    call.read_codes(codes, levels, levels)
    result = call.result(&job.out, job.coef.rows, job.n)
    call.walk(values_tile, (2 + job.coef.rows) * (2 * d + 12 * job.factors + 8), threads, 0)
    return result


cdef void sums_tile(
    const slab_job *job, ptrdiff_t first, matrix rows, double *scratch
) noexcept nogil:
    """The gradient, and then a Gram matrix for each row of the information."""
    cdef ptrdiff_t n = rows.rows, m = rows.columns, k = job.score.rows, i, j
    cdef double *weights = take(&scratch, 1, n).data
    cdef matrix scores = matrix(take(&scratch, 1, n * k).data, n, k, k)
    cdef double *w = columns_of(job.weights, first, n).data
    cdef gram_sums sums = gram_sums(sums_at(job, first), k, False)
    for j in range(k):
        for i in range(n):
            scores.data[i * k + j] = row_of(job.score, j)[first + i]
    if k:
        active.add_gram(scores, rows, w, sums, scratch)
    for j in range(job.information.rows):
        for i in range(n):
            weights[i] = row_of(job.information, j)[first + i] * (w[i] if w else 1)
        sums = gram_sums(sums.data + gram_cells(sums.rows, m), m, True)
        active.add_gram(rows, rows, weights, sums, scratch)


def normal_sums(columns, score, information, weights=None, int threads=1):
    cdef Call call = Call(columns)
    cdef slab_job *job = &call.job
    cdef ptrdiff_t n = job.n, m = job.source.rows.columns, j
    job.score, job.information = call.view(score, 2, -1, n), call.view(information, 2, -1, n)
    job.weights = call.view(weights, 1, 1, n)
    cdef ptrdiff_t k = job.score.rows, r = job.information.rows
    cdef double work = (r * m / 2.0 + 2 * k + 8) * (m + 16)
    cdef ptrdiff_t size = (k + 1) * TILE_ROWS + GRAM_SCRATCH
    call.walk(sums_tile, work, threads, size, gram_cells(k + r * m, m))
    sums = call.result(&job.out, k + r * m, m)
    active.total_gram(gram_sums(job.sums, k, False), job.slabs, job.cells, job.out)
    for j in range(k, k + r * m, max(m, 1)):
        active.total_gram(
            gram_sums(job.sums + gram_cells(j, m), m, True),
            job.slabs,
            job.cells,
            rows_of(job.out, j, m),
        )
    return sums[:k], sums[k:].reshape(r, m, m)


cdef void level_sums_task(const void *given, ptrdiff_t number, double *scratch) noexcept nogil:
    """One factor under one row of the information, so that no two tasks add to one level."""
    cdef const slab_job *job = <const slab_job *>given
    cdef ptrdiff_t r = number // job.factors, levels = job.out.rows // job.information.rows
    active.add_to_levels(
        job.source.rows,
        job.codes,
        job.factors,
        number % job.factors,
        row_of(job.score, r),
        row_of(job.information, r),
        rows_of(job.out, r * levels, levels),
    )


def level_sums(
    columns, codes, score, information, ptrdiff_t levels, ptrdiff_t paired, int threads=1
):
    cdef Call call = Call(np.asarray(columns))
    cdef slab_job *job = &call.job
    call.read_codes(codes, levels, paired)
    job.score = call.view(score, 2, -1, job.n)
    cdef ptrdiff_t r = job.score.rows, d = job.source.rows.columns
    job.information = call.view(information, 2, r, job.n)
    sums = np.zeros((r * levels, 2 + d + paired))
    job.out = call.view(sums, 2)
    threads = threads if 8.0 * job.n * r * job.factors * (d + 8) > WORK_PER_THREAD else 1
    call.run(level_sums_task, r * job.factors, threads, 0, False)
    sums = sums.reshape(r, levels, 2 + d + paired)
    return sums[:, :, 0], sums[:, :, 1], sums[:, :, 2:]


cdef void leverages_tile(
    const slab_job *job, ptrdiff_t first, matrix rows, double *scratch
) noexcept nogil:
    active.project(rows, NULL, job.root, SQUARED, columns_of(job.out, first, 0), scratch)


def leverages(columns, root, int threads=1):
    cdef Call call = Call(columns)
    cdef slab_job *job = &call.job
    cdef ptrdiff_t d = job.source.rows.columns
    job.root = call.view(root.T, 2, d)
    result = call.result(&job.out, 1, job.n)
    cdef ptrdiff_t size = project_scratch(d, job.root.columns)
    call.walk(leverages_tile, (d + 16) * (job.root.columns / 2.0 + 8), threads, size)
    return result[0]


cdef void variances_tile(
    const slab_job *job, ptrdiff_t first, matrix rows, double *scratch
) noexcept nogil:
    cdef ptrdiff_t d = rows.columns, p = job.totals.columns, a
    cdef matrix out
    for a in range(job.out.rows):
        out = columns_of(rows_of(job.out, a, 1), first, rows.rows)
        active.project(rows, NULL, rows_of(job.root, a * d, d), QUADRATIC, out, scratch)
        if job.codes:
            active.add_level_variances(
                rows,
                job.codes + first * job.factors,
                job.factors,
                row_of(job.totals, a) + d,
                rows_of(job.more, a * p + d, p - d),
                out.data,
            )


def index_variances(columns, codes, variances, covariances, int threads=1):
    cdef Call call = Call(columns)
    cdef slab_job *job = &call.job
    job.totals = call.view(variances, 2)
    cdef ptrdiff_t q = job.totals.rows, p = job.totals.columns, d = job.source.rows.columns
    job.more = call.stacked(covariances, q, p, covariances.shape[2])
    require(d <= job.more.columns <= p)
    call.read_codes(codes, p - d, job.more.columns - d)
    result = call.result(&job.out, q, job.n)
    call.result(&job.root, q * d, d)
    cdef ptrdiff_t a, i, j
    cdef const double *whole
    for a in range(q):  # a triangle serves, at half the cost
        for i in range(d):
            whole = row_of(job.more, a * p + i)
            for j in range(d):
                row_of(job.root, a * d + i)[j] = whole[j] * (1 + (j > i)) if j >= i else 0
    cdef double work = q * (d + 16) * (d / 2.0 + 8 + 4 * job.factors)
    call.walk(variances_tile, work, threads, project_scratch(d, d))
    return result


cdef void student_tile(
    const slab_job *job, ptrdiff_t first, matrix rows, double *scratch
) noexcept nogil:
    cdef matrix out = columns_of(job.out, first, rows.rows)
    active.student(job.score.data + first, job.more.data + first, job.df, job.spread, out)


def student(residuals, log_scales, double df, double spread, int threads=1):
    cdef Call call = Call()
    cdef slab_job *job = &call.job
    job.score, job.df, job.spread = call.view(residuals, 1), df, spread
    job.n = job.score.columns
    job.more = call.view(log_scales, 1, 1, job.n)
    result = call.result(&job.out, 5, job.n)
    call.walk(student_tile, 100, threads, 0)
    return result


cdef void softmax_tile(
    const slab_job *job, ptrdiff_t first, matrix rows, double *scratch
) noexcept nogil:
    active.softmax(
        columns_of(job.more, first, rows.rows),
        columns_of(job.score, first, rows.rows),
        job.coef,
        job.weights.data,
        job.centres,
        columns_of(job.out, first, rows.rows),
        scratch,
    )


def softmax(values, y, contrasts, log_shares, powers, int threads=1):
    cdef Call call = Call()
    cdef slab_job *job = &call.job
    job.more = call.view(values, 2)
    cdef ptrdiff_t k = job.more.rows, classes = len(contrasts), count = (k + 1) * (k + 2) // 2
    job.n = job.more.columns
    job.score, job.coef = call.view(y, 2, k, job.n), call.view(contrasts, 2, classes, k)
    job.weights = call.view(log_shares, 1, 1, classes)
    job.centres = call.view(powers, 2, count, classes)
    result = call.result(&job.out, count, job.n)
    cdef ptrdiff_t size = (k + classes + count) * MAX_PANEL
    call.walk(softmax_tile, (classes + 8) * (count + k + 16), threads, size)
    return result


cdef void index_tile(
    const slab_job *job, ptrdiff_t first, matrix rows, double *scratch
) noexcept nogil:
    cdef ptrdiff_t q = job.centres.columns, n = rows.rows, a, i
    cdef matrix moments = take(&scratch, job.more.rows, n), squashed = take(&scratch, 2 * q, n)
    cdef double *index = take(&scratch, 1, n).data
    active.dots(rows, job.more, moments)
    for a in range(q):
        for i in range(n):
            index[i] = row_of(rows, i)[1 + a]
        active.squash(index, n, row_of(squashed, 2 * a), row_of(squashed, 2 * a + 1))
    active.chain_rule(
        moments,
        squashed,
        job.coef,
        columns_of(job.score, first, n),
        columns_of(job.information, first, n),
        job.weights.data + first,
        columns_of(job.out, first, n),
        scratch,
    )


def index_derivatives(terms, centres, precisions, coef, score, information, weights, int threads=1):
    cdef Call call = Call(terms)
    cdef slab_job *job = &call.job
    cdef ptrdiff_t n = job.n, m = job.source.rows.columns, a, j, t
    job.centres, job.coef = call.view(centres, 2, m), call.view(coef, 2, -1, m)
    cdef ptrdiff_t q = job.centres.columns, k = job.coef.rows
    cdef matrix rates = call.view(precisions, 2, m, q)
    job.weights = call.view(weights, 1, 1, n)
    job.score, job.information = call.view(score, 2, k, n), call.view(information, 2, -1, n)
    require(m > q and k > 0 and job.information.rows in (1, k, k * (k + 1) // 2))
    cdef Scratch moments = allocate(2 * q * k * padded(m))
    job.more = matrix(moments.data, 2 * q * k, m, padded(m))
    cdef double *pulls
    for a in range(q):
        for j in range(k):
            pulls = row_of(job.more, 2 * (a * k + j))
            for t in range(m):
                pulls[padded(m) + t] = row_of(rates, t)[a] * row_of(job.coef, j)[t]
                pulls[t] = pulls[padded(m) + t] * row_of(job.centres, t)[a]
    result = call.result(&job.out, q + q * q, n)
    cdef double work = q * (2 * k * (m + 30) + 2 * job.information.rows + 100)
    call.walk(index_tile, work, threads, (2 * q * k + 2 * q + 1) * TILE_ROWS + 8 * (q + 1) * k)
    return result[:q], result[q:].reshape(q, q, n)


def count_below(ordered, values):
    cdef Stack table = as_stack(ordered, 1), keys = as_stack(values, 1)
    result = np.empty(keys.first.columns, np.intp)
    cdef Py_ssize_t[::1] found = result
    with nogil:
        active.count_below(table.first, keys.first, <ptrdiff_t *>&found[0])
    return result


def spread_out(points, ptrdiff_t count):
    cdef Stack x = as_stack(points.T, 2)
    cdef ptrdiff_t n = x.first.columns, i, found = 0, row = 0
    cdef Scratch nearest = allocate(n)
    chosen = np.empty(max(0, min(count, n)), np.intp)
    for i in range(n):
        nearest.data[i] = INFINITY
    while found < len(chosen) and nearest.data[row] >= 1e-4:
        chosen[found] = row
        found, row = found + 1, active.farthest(x.first, row, nearest.data)
    return chosen[:found]
