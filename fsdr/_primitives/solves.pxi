# The primitives on a Newton step's small matrices.

cdef inline double dot(double *left, double *right, ptrdiff_t count) noexcept nogil:
    cdef double total
    active.dots(matrix(left, 1, count, 0), matrix(right, 1, count, 0), matrix(&total, 1, 1, 0))
    return total


cdef void covariance_block(
    matrix root, ptrdiff_t first, matrix out, double *scratch
) noexcept nogil:
    """A square on the diagonal of root' root, skipping the zeros of the triangle."""
    cdef gram_sums sums = gram_sums(scratch + GRAM_SCRATCH, out.rows, True)
    cdef ptrdiff_t row = first, count
    cdef matrix band
    memset(sums.data, 0, gram_cells(out.rows, out.rows) * sizeof(double))
    while row < root.rows:
        count = min(MAX_PANEL, root.rows - row) if row < first + out.rows else root.rows - row
        band = columns_of(rows_of(root, row, count), first, min(out.rows, row + count - first))
        active.add_gram(band, band, NULL, sums, scratch)
        row += count
    active.total_gram(sums, 1, 0, out)


cdef bint solve_in_place(const slab_job *job, double *scratch) noexcept nogil:
    """`job.score` comes in as the gradient and leaves as the step. `job.out` gets the pull."""
    cdef matrix roughness = job.source.rows
    cdef ptrdiff_t size = job.information.rows, m = roughness.rows, start, i, j
    cdef matrix penalised = take(&scratch, size, size), block = take(&scratch, m, m)
    cdef matrix half = take(&scratch, size, job.score.rows)
    cdef double *strengths = job.weights.data
    cdef double spent
    for i in range(size):
        start = i - i % m
        memcpy(row_of(penalised, i), row_of(job.information, i), size * sizeof(double))
        for j in range(m):
            row_of(penalised, i)[start + j] += strengths[i] * row_of(roughness, i - start)[j]
        row_of(penalised, i)[i] *= 1 + 1e-11
    if not active.inverse_root(penalised, job.root, scratch):
        return False
    for i in range(size // m):
        active.dots(roughness, columns_of(job.coef, i * m, m), columns_of(job.out, i * m, m))
    for j in range(job.score.rows):
        for i in range(size):
            row_of(job.out, j)[i] = row_of(job.score, j)[i] - strengths[i] * row_of(job.out, j)[i]
    active.dots(job.out, job.root, half)
    whole_gram(half, job.root, NULL, job.score, scratch)
    for i in range(size):
        if i % m == 0:
            covariance_block(job.root, i, block, scratch)
        spent = dot(row_of(block, i % m), row_of(roughness, i % m), m)
        job.more_out.data[i] = 1 - strengths[i] * spent
    return True


def penalised_step(hessian, gradient, coef, roughness, strengths):
    cdef Call call = Call(roughness)
    cdef slab_job *job = &call.job
    cdef ptrdiff_t size = len(hessian), m = job.n, r = len(gradient)
    require(m > 0 and size % m == 0 and job.source.rows.columns == m)
    step = np.array(gradient, np.float64, order="C")
    job.information = call.view(hessian, 2, size, size)
    job.score, job.coef = call.view(step, 2, r, size), call.view(coef, 2, r, size)
    job.weights = call.view(strengths, 1, 1, size)
    pull, root = call.result(&job.out, r, size), call.result(&job.root, size, size)
    df = call.result(&job.more_out, 1, size)
    cdef Scratch scratch = allocate(
        size * (padded(size) + padded(r))
        + m * padded(m)
        + max(root_scratch(size), GRAM_SCRATCH + gram_cells(max(m, r), size))
    )
    cdef bint is_definite
    with nogil:
        is_definite = solve_in_place(job, scratch.data)
    if not is_definite:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return step, root, df[0], float(np.vdot(step, pull))


cdef void lay_out(const slab_job *job, ptrdiff_t a, matrix lower, double *diagonal) noexcept nogil:
    """One direction's penalised Hessian: its leading columns, and all of its diagonal."""
    cdef ptrdiff_t p = lower.rows, d = job.information.columns, dense = lower.columns, i, j
    cdef double *row
    for i in range(p):
        row = row_of(lower, i)
        if i < d:
            memcpy(row, row_of(job.information, a * d + i), d * sizeof(double))
        else:
            memcpy(row, row_of(job.cross, a * (p - d) + i - d), dense * sizeof(double))
        diagonal[i] = row[i] if i < d else row_of(job.totals, a)[i - d]
        diagonal[i] += row_of(job.weights, a)[i]
        diagonal[i] *= 1 + (1e-12 if i < d else 1e-10)
        if i < dense:
            row[i] = diagonal[i]
            for j in range(i if i >= d else 0):
                row_of(lower, j)[i] = row[j]


cdef void posterior_task(const void *given, ptrdiff_t a, double *scratch) noexcept nogil:
    """The last factor's levels are eliminated, and what is left is dense."""
    cdef const slab_job *job = <const slab_job *>given
    cdef ptrdiff_t p = job.score.columns, dense = job.more_out.columns, last = p - dense, i, j
    cdef matrix lower = take(&scratch, p, dense), root = take(&scratch, dense, dense)
    cdef matrix pull = take(&scratch, 1, dense), half = take(&scratch, dense, 1)
    cdef matrix slopes = rows_of(lower, dense, last), head = rows_of(lower, 0, dense)
    cdef matrix covariances = rows_of(job.more_out, a * p, p), step = rows_of(job.out, a, 1)
    cdef matrix across = rows_of(covariances, dense, last)
    cdef double *diagonal = take(&scratch, 1, p).data
    cdef double *gradient = row_of(job.score, a)
    cdef double *variances = row_of(job.more, a)
    lay_out(job, a, lower, diagonal)
    memcpy(pull.data, gradient, dense * sizeof(double))
    for i in range(last):
        for j in range(dense):
            row_of(slopes, i)[j] *= -1 / diagonal[dense + i]
            pull.data[j] += row_of(slopes, i)[j] * gradient[dense + i]
    if last:
        whole_gram(slopes, slopes, diagonal + dense, root, scratch)
        for i in range(dense):
            for j in range(dense):
                row_of(head, i)[j] -= row_of(root, i)[j]
    job.root.data[a] = active.inverse_root(head, root, scratch)
    if not job.root.data[a]:
        return
    active.dots(pull, root, half)
    whole_gram(half, root, NULL, columns_of(step, 0, dense), scratch)
    covariance_block(root, 0, rows_of(covariances, 0, dense), scratch)
    for i in range(dense):
        variances[i] = row_of(covariances, i)[i]
    if last:
        active.project(slopes, NULL, rows_of(covariances, 0, dense), WHOLE, across, scratch)
        active.dots(slopes, step, columns_of(step, dense, last))
    for i in range(dense, p):
        variances[i] = 1 / diagonal[i] + dot(row_of(lower, i), row_of(covariances, i), dense)
        step.data[i] += gradient[i] / diagonal[i]


def posterior(numbers, totals, cross, precision, gradient, int threads=1):
    cdef Call call = Call()
    cdef slab_job *job = &call.job
    job.score = call.view(gradient, 2)
    cdef ptrdiff_t q = job.score.rows, p = job.score.columns
    cdef ptrdiff_t d = numbers.shape[1], dense = cross.shape[2]
    job.weights, job.information = call.view(precision, 2, q, p), call.stacked(numbers, q, d, d)
    job.totals, job.cross = call.view(totals, 2, q, p - d), call.stacked(cross, q, p - d, dense)
    require(d <= dense <= p)
    step, variances = call.result(&job.out, q, p), call.result(&job.more, q, p)
    covariances = call.result(&job.more_out, q * p, dense).reshape(q, p, dense)
    cdef Scratch are_definite = allocate(q)
    job.root.data = are_definite.data
    cdef ptrdiff_t size = (p + dense + 9) * padded(dense) + padded(p), a
    size += max(root_scratch(dense), project_scratch(dense, dense))
    call.run(posterior_task, q, threads if p * (dense + 8.0) ** 2 > WORK_PER_THREAD else 1, size)
    for a in range(q):
        if not are_definite.data[a]:
            raise np.linalg.LinAlgError("Matrix is not positive definite")
    return step, variances, covariances


def shrinkage(squares, variances, widths, priors, log_odds):
    cdef Call call = Call(priors)
    cdef matrix weights = call.job.source.rows, given = call.view(squares, 2), out
    cdef ptrdiff_t q = given.rows, p = given.columns, count = weights.rows, a
    cdef matrix own = call.view(variances, 2, q, p)
    cdef matrix scales = call.view(widths, 2, q, weights.columns)
    cdef matrix odds = call.view(log_odds, 2, -1, count), shares
    require(odds.rows in (1, q) and weights.columns > 0)
    result = call.result(&out, 2 * q, p)
    cdef Scratch evidence = allocate(count), scratch = allocate(
        gram_cells(2 + weights.columns + count, p + MAX_PANEL)
    )
    with nogil:
        for a in range(q):
            shares = matrix(row_of(out, a), 2, p, q * out.stride)
            memcpy(evidence.data, row_of(odds, a % odds.rows), count * sizeof(double))
            active.shrinkage(
                row_of(given, a),
                row_of(own, a),
                row_of(scales, a),
                weights,
                evidence.data,
                shares,
                scratch.data,
            )
    return result.reshape(2, q, p)


def inverse_root(symmetric):
    cdef bint batched = symmetric.ndim == 3
    cdef Stack a = as_stack(symmetric, 2, batched)
    require(a.first.rows == a.first.columns)
    result = np.empty(symmetric.shape)
    cdef Stack out = as_stack(result, 2, batched)
    cdef Scratch scratch = allocate(root_scratch(a.first.rows))
    cdef ptrdiff_t i = 0
    with nogil:
        while i < a.count and active.inverse_root(a.at(i), out.at(i), scratch.data):
            i += 1
    if i < a.count:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return result
