# The pair sum is cut into strips of 128 left rows. A thread packs its strip sideways, one row to a
# vector lane, and walks the right rows in tiles of 64: a small matrix product gives the exponents,
# a vector exp2 the weights, and a second product adds the weighted values, all in the L1 cache.
# Weights ride in the exponent as logarithms, so they cost nothing. A strip owns its rows of the
# result and one row of partial column sums, which are added in strip order. So threads take strips
# as they fall free, and the bits do not depend on how many threads there are.

cdef class Cloud:
    """One side of a pair sum."""

    cdef Stack points, weights, factors
    cdef Scratch offsets
    cdef ptrdiff_t rows

    def __cinit__(self, points, weights, factors, bint batched):
        self.points = as_stack(points, 2, batched)
        self.rows = self.points.first.rows
        self.weights = self.factors = ABSENT
        if weights is not None:
            self.weights = as_stack(weights, 1, batched)
            require(self.weights.count == self.points.count)
            require(self.weights.first.columns == self.rows)
        if factors is not None:
            self.factors = as_stack(factors, 2, batched)
            require(self.factors.count == self.points.count)
            require(self.factors.first.rows == self.rows and self.factors.first.columns > 0)
        self.offsets = allocate(self.rows)

    cdef cloud prepare(self, ptrdiff_t index) noexcept nogil:
        cdef cloud side
        side.points = self.points.at(index)
        side.factors = self.factors.at(index)
        side.offsets = self.offsets.data
        cdef double *weights = self.weights.at(index).data
        cdef double *point
        cdef double square
        cdef ptrdiff_t i, k
        for i in range(self.rows):
            point = side.points.data + i * side.points.stride
            square = 0
            for k in range(side.points.columns):
                square += point[k] * point[k]
            square += max(square * (side.points.columns + 4) * 2.0**-51 - 1, 0)  # see the twin
            side.offsets[i] = square * (-LOG2_E / 2)
            if weights and weights[i] != 1:
                side.offsets[i] += log2(weights[i])
        return side


ctypedef struct strip_job:
    pair_job pairs
    double *shares


cdef void strip_task(const void *job, ptrdiff_t strip, double *scratch) noexcept nogil:
    cdef const strip_job *strips = <const strip_job *>job
    cdef double *shares = strips.shares + strip * strips.pairs.right.points.rows
    active.pair_strip(&strips.pairs, strip * STRIP, shares, scratch)


def pair_product(left, right, values, int threads=1):
    cdef bint batched = values.ndim == 3
    cdef Cloud rows = Cloud(*left, batched)
    cdef Cloud columns = rows if right is None else Cloud(*right, batched)
    cdef Stack inputs = as_stack(values, 2, batched)
    cdef ptrdiff_t n = rows.rows, m = columns.rows, k = inputs.first.columns
    cdef ptrdiff_t d = rows.points.first.columns, c = rows.factors.first.columns
    require(rows.points.count == columns.points.count == inputs.count and inputs.first.rows == m)
    require(columns.points.first.columns == d and columns.factors.first.columns == c)

    batch = values.shape[:batched]
    results = np.empty(batch + (n, k)), np.empty(batch + (n,)), np.zeros(batch + (m,))
    cdef Stack product = as_stack(results[0], 2, batched)
    cdef Stack row_sums = as_stack(results[1], 1, batched)
    cdef Stack column_sums = as_stack(results[2], 1, batched)

    cdef pair_job job
    job.triangle = right is None
    cdef ptrdiff_t strips = (n + STRIP - 1) // STRIP, size = pair_scratch(d + c + k)
    cdef double work = <double>n * m * (d + c + k + 10) / (1 + job.triangle)
    threads = <int>max(1, min(threads, strips, work / WORK_PER_THREAD))
    cdef Scratch scratch = allocate(threads * size), shares = allocate(strips * m)
    cdef strip_job each_strip
    each_strip.shares = shares.data
    cdef double *total
    cdef ptrdiff_t index, strip, j
    with nogil:
        for index in range(inputs.count):
            job.left = rows.prepare(index)
            job.right = job.left if job.triangle else columns.prepare(index)
            job.values = inputs.at(index)
            job.product = product.at(index)
            job.row_sums = row_sums.at(index).data
            each_strip.pairs = job
            run_tasks(strip_task, &each_strip, strips, threads, scratch.data, size, False)
            total = column_sums.at(index).data
            for strip in range(strips):
                for j in range(strip * STRIP * job.triangle, m):
                    total[j] += shares.data[strip * m + j]
    return results


def waves(points, frequencies):
    cdef Stack x = as_stack(points, 2), f = as_stack(frequencies, 2)
    require(x.first.columns == f.first.columns)
    result = np.empty((x.first.rows, 2 * f.first.rows))
    cdef Stack out = as_stack(result, 2)
    cdef Scratch scratch = allocate(wave_scratch(x.first.columns, 0))
    with nogil:
        active.waves(x.first, f.first, out.first, scratch.data)
    return result


def wave_sums(points, frequencies, values):
    cdef Stack x = as_stack(points, 2), f = as_stack(frequencies, 2), v = as_stack(values, 2)
    require(x.first.columns == f.first.columns and x.first.rows == v.first.rows)
    result = np.empty((2 * f.first.rows, v.first.columns))
    cdef Stack out = as_stack(result, 2)
    cdef Scratch scratch = allocate(wave_scratch(x.first.columns, v.first.columns))
    with nogil:
        active.wave_sums(x.first, f.first, v.first, out.first, scratch.data)
    return result
