# The primitives on single rows are cut into a few slabs of rows, each with its own partial sums. A
# thread takes a run of them, which it mostly finds in its cache from the call before, and walks
# each in tiles. A link's terms on many rows are never stored: each tile of them is computed when it
# is due.

# A Gram matrix has a partial sum for each slab, so slabs are few, and a large matrix has fewer.
cdef double MOST_SLABS = 8, MOST_SUM_CELLS = 1 << 23
cdef ptrdiff_t TILE_ROWS = 256  # whose terms stay in the L2 cache
# More cells of terms than this would need fresh pages, which cost more than computing them again.
cdef double MOST_STORED_CELLS = 1 << 22

# Rows that are stored, or else a link's terms that are computed from the indices.
ctypedef struct row_source:
    matrix rows, indices, centres, precisions, others


# A primitive on slabs of rows. How they are cut depends on the work alone, and not on the threads.
cdef struct slab_job:
    row_source source
    ptrdiff_t n, length, slabs
    void (*each)(const slab_job *job, ptrdiff_t first, matrix rows, double *scratch) noexcept nogil
    matrix weights, out  # most primitives have these
    # Each primitive's function says which of its arrays the others hold.
    matrix centres, coef, root, score, information, more, more_out, totals, cross
    double df, spread
    const int *codes  # (n, factors)
    ptrdiff_t factors
    double *sums  # of the slabs, each with this many cells
    ptrdiff_t cells
    ptrdiff_t steps[3]  # from one matrix of a batch to the next

ctypedef void (*tile_task)(
    const slab_job *job, ptrdiff_t first, matrix rows, double *scratch
) noexcept nogil


cdef inline double *row_of(matrix whole, ptrdiff_t i) noexcept nogil:
    return whole.data + i * whole.stride


cdef inline matrix rows_of(matrix whole, ptrdiff_t first, ptrdiff_t count) noexcept nogil:
    if whole.data:
        whole.data = row_of(whole, first)
    whole.rows = count
    return whole


cdef inline matrix columns_of(matrix whole, ptrdiff_t first, ptrdiff_t count) noexcept nogil:
    if whole.data:
        whole.data, whole.columns = whole.data + first, count
    return whole


cdef inline ptrdiff_t padded(ptrdiff_t cells) noexcept nogil:
    return (cells + 7) // 8 * 8


cdef inline matrix take(double **scratch, ptrdiff_t rows, ptrdiff_t columns) noexcept nogil:
    """A matrix from the front of the scratch, with rows that start on cache lines."""
    cdef matrix taken = matrix(scratch[0], rows, columns, padded(columns))
    scratch[0] += rows * taken.stride
    return taken


cdef void compute_terms(
    const row_source *source, ptrdiff_t first, matrix out, double *scratch
) noexcept nogil:
    cdef ptrdiff_t n = out.rows, q = source.indices.rows, m = source.centres.rows, a, i
    cdef matrix z = columns_of(source.indices, first, n)
    cdef matrix squashed = take(&scratch, q, n), slopes = take(&scratch, 1, n)
    if m > 1 + q:
        for a in range(q):
            active.squash(row_of(z, a), n, row_of(squashed, a), slopes.data)
        active.bumps(squashed, source.centres, source.precisions, out, scratch)
    for i in range(n):
        row_of(out, i)[0] = 1
    for a in range(q):
        for i in range(n):
            row_of(out, i)[1 + a] = row_of(z, a)[i]
    for a in range(source.others.rows):
        for i in range(n):
            row_of(out, i)[m + a] = row_of(source.others, a)[first + i]


cdef void slab_task(const void *given, ptrdiff_t slab, double *scratch) noexcept nogil:
    cdef const slab_job *job = <const slab_job *>given
    cdef ptrdiff_t first = slab * job.length, end = min(first + job.length, job.n)
    cdef matrix rows, stored = job.source.rows
    cdef bint is_computed = job.source.centres.rows and not stored.data
    cdef matrix room = take(&scratch, is_computed * TILE_ROWS, stored.columns)
    if job.cells:
        memset(job.sums + slab * job.cells, 0, job.cells * sizeof(double))
    while first < end:
        rows = room if is_computed else rows_of(stored, first, 0)
        rows.rows = min(TILE_ROWS, end - first)
        if job.source.centres.rows:
            compute_terms(&job.source, first, rows, scratch)
        if job.each:
            job.each(job, first, rows, scratch)
        first += TILE_ROWS


cdef class Terms:
    """What `link_terms` gives on many rows. It can be sliced, and NumPy reads it as an array."""

    cdef object indices, centres, precisions, others
    cdef readonly tuple shape

    def __len__(self):
        return self.shape[0]

    def __getitem__(self, key):
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        start, stop, _ = columns.indices(self.shape[1])
        m = max(stop, 1 + len(self.indices))
        others = None if m <= len(self.centres) else self.others[: m - len(self.centres), rows]
        terms = link_terms(self.indices[:, rows], self.centres[:m], self.precisions[:m], others)
        return terms if stop - start == m else np.asarray(terms)[:, columns]

    def __array__(self, dtype=None, copy=None):
        return self.stored(1)

    cdef stored(self, int threads):
        """Its rows start on cache lines, so that no vector straddles two."""
        cdef Call call = Call(self)
        cdef ptrdiff_t n = self.shape[0], m = self.shape[1], stride = padded(m) if m > 8 else m
        memory = np.empty(n * stride + 8)
        cdef uintptr_t address = <uintptr_t>as_stack(memory, 1).first.data
        result = np.ndarray((n, m), float, memory, -address % 64, (8 * stride, 8))
        call.job.source.rows = call.view(result, 2)
        call.walk(NULL, 0, threads, 0)
        return result


cdef class Call:
    """A job, and the arrays that it points into."""

    cdef slab_job job
    cdef list held
    cdef Scratch sums

    def __cinit__(self, rows=None):
        cdef row_source *source = &self.job.source
        self.held = []
        if not isinstance(rows, Terms):
            source.rows = self.view(rows, 2)
        else:
            source.indices = self.view((<Terms>rows).indices, 2)
            n, q = source.indices.columns, source.indices.rows
            source.centres = self.view((<Terms>rows).centres, 2, -1, q)
            source.precisions = self.view((<Terms>rows).precisions, 2, source.centres.rows, q)
            source.others = self.view((<Terms>rows).others, 2, -1, n)
            source.rows = matrix(NULL, n, source.centres.rows + source.others.rows, 0)
            require(source.centres.rows > q)
        self.job.n = source.rows.rows

    cdef matrix view(self, array, int ndim, ptrdiff_t rows=-1, ptrdiff_t columns=-1) except *:
        """The array as a matrix, which must have any sizes that are given. None has no data."""
        if array is None:
            return ABSENT.first
        cdef Stack stack = as_stack(array, ndim)
        require(rows in (-1, stack.first.rows) and columns in (-1, stack.first.columns))
        self.held.append(stack)
        return stack.first

    cdef matrix stacked(self, array, ptrdiff_t count, ptrdiff_t rows, ptrdiff_t columns) except *:
        """`count` matrices of that shape, one below another."""
        require(array.shape == (count, rows, columns))
        return self.view(array.reshape(count * rows, columns), 2)

    cdef result(self, matrix *place, ptrdiff_t rows, ptrdiff_t columns):
        array = np.empty((rows, columns))
        place[0] = self.view(array, 2)
        return array

    cdef int read_codes(self, codes, ptrdiff_t levels, ptrdiff_t paired) except -1:
        """All must be below `levels`, and those of every factor but the last below `paired`."""
        if codes is None:
            return require(levels == 0)
        cdef const int[:, ::1] table = np.ascontiguousarray(codes, np.intc)
        self.held.append(table)
        self.job.factors = table.shape[1]
        require(self.job.factors > 0 and table.shape[0] == self.job.n and levels > 0)
        self.job.codes = &table[0, 0]
        cdef const unsigned int *flat = <const unsigned int *>self.job.codes
        cdef ptrdiff_t i, factors = self.job.factors, misfits = 0, beyond_paired = 0
        cdef unsigned int end = min(levels, 1 << 30), paired_end = min(paired, levels, 1 << 30)
        for i in range(self.job.n * factors):
            misfits += flat[i] >= end
            beyond_paired += flat[i] >= paired_end
        for i in range(self.job.n):
            beyond_paired -= flat[(i + 1) * factors - 1] >= paired_end
        return require(misfits == beyond_paired == 0)

    cdef int run(
        self, task each, ptrdiff_t count, int threads, ptrdiff_t size, bint are_equal=True
    ) except -1:
        threads, size = <int>max(1, min(threads, count)), padded(size + 64)
        cdef Scratch scratch = allocate(threads * size)
        with nogil:
            run_tasks(each, &self.job, count, threads, scratch.data, size, are_equal)
        return 0

    cdef int walk(
        self, tile_task each, double work_per_row, int threads, ptrdiff_t size, ptrdiff_t cells=0
    ) except -1:
        """Visit every tile. Each slab has `cells` of sums, and each thread `size` of scratch."""
        cdef slab_job *job = &self.job
        cdef ptrdiff_t m = job.source.centres.rows, q = job.source.indices.rows
        cdef double most = MOST_SLABS
        if cells:
            most = min(most, max(2, job.n / (2 * TILE_ROWS)), MOST_SUM_CELLS / cells)
        work_per_row += 16 * m + 3 * q * (m - q)
        cdef ptrdiff_t count = <ptrdiff_t>min(
            most, job.n * work_per_row / WORK_PER_THREAD, job.n / STRIP
        )
        count = max(1, count - count % 2)
        job.length = max(1, (job.n + count - 1) // count)
        job.slabs = max(1, (job.n + job.length - 1) // job.length)
        job.each, job.cells = each, cells
        if cells:
            self.sums = allocate(job.slabs * cells)
            job.sums = self.sums.data
        if m:
            size = max(size, (q + 1) * TILE_ROWS + bump_scratch(m, q))
            size += TILE_ROWS * padded(job.source.rows.columns) * (not job.source.rows.data)
        return self.run(slab_task, job.slabs, threads, size)


cdef inline double *sums_at(const slab_job *job, ptrdiff_t first) noexcept nogil:
    return job.sums + first // job.length * job.cells
