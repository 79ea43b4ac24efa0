# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
# cython: freethreading_compatible=True
"""The numerical primitives in native code. ``_reference.py`` says what each one computes.

This file checks shapes, owns memory and deals out work; the arithmetic is in ``_simd/``, compiled
once for each instruction set. No primitive holds the GIL while it computes.

The pair sum is cut into strips of 128 left rows. A thread packs its strip sideways, one row to a
vector lane, and walks the right rows in tiles of 64: a small matrix product gives the exponents, a
vector exp2 the weights, and a second product adds the weighted values, all in the L1 cache.
Weights ride in the exponent as logarithms, so they cost nothing. A strip owns its rows of the
result and one row of partial column sums, which are added in strip order. So threads take strips
as they fall free, and the bits do not depend on how many threads there are.

The primitives on single rows are cut into a few slabs of rows, each with its own partial sums. A
thread takes a run of them, which it mostly finds in its cache from the call before, and walks each
in tiles. A link's terms on many rows are never stored: each tile of them is computed when it is due.
"""

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cython.parallel cimport prange, threadid
from libc.math cimport INFINITY, log2
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy, memset, strcmp

import numpy as np


cdef extern from "_simd/platform.h" nogil:
    const ptrdiff_t STRIP, MAX_PANEL, GRAM_SCRATCH
    const double LOG2_E

    ctypedef struct matrix:
        double *data
        ptrdiff_t rows, columns, stride

    ctypedef struct cloud:
        matrix points, factors
        double *offsets

    ctypedef struct pair_job:
        cloud left, right
        int triangle
        matrix values, product
        double *row_sums

    ctypedef struct gram_sums:
        double *data
        ptrdiff_t rows
        int is_symmetric

    ctypedef enum reduction:
        WHOLE, SQUARED, QUADRATIC

    ctypedef struct kernel_set:
        const char *name
        void pair_strip(const pair_job *, ptrdiff_t, double *, double *) nogil
        void waves(matrix, matrix, matrix, double *) nogil
        void wave_sums(matrix, matrix, matrix, matrix, double *) nogil
        void squash(const double *, ptrdiff_t, double *, double *) nogil
        void student(const double *, const double *, double, double, matrix) nogil
        void softmax(matrix, matrix, matrix, const double *, matrix, matrix, double *) nogil
        void shrinkage(
            const double *, const double *, const double *, matrix, double *, matrix, double *
        ) nogil
        ptrdiff_t farthest(matrix, ptrdiff_t, double *) nogil
        void count_below(matrix, matrix, ptrdiff_t *) nogil
        void dots(matrix, matrix, matrix) nogil
        void chain_rule(
            matrix, matrix, matrix, matrix, matrix, const double *, matrix, double *
        ) nogil
        void bumps(matrix, matrix, matrix, matrix, double *) nogil
        void add_gram(matrix, matrix, const double *, gram_sums, double *) nogil
        void total_gram(gram_sums, ptrdiff_t, ptrdiff_t, matrix) nogil
        void project(matrix, const double *, matrix, reduction, matrix, double *) nogil
        void add_to_levels(
            matrix, const int *, ptrdiff_t, ptrdiff_t, const double *, const double *, matrix
        ) nogil
        void add_level_variances(
            matrix, const int *, ptrdiff_t, const double *, matrix, double *
        ) nogil
        bint inverse_root(matrix, matrix, double *) nogil

    ptrdiff_t pair_scratch(ptrdiff_t)
    ptrdiff_t wave_scratch(ptrdiff_t, ptrdiff_t)
    ptrdiff_t bump_scratch(ptrdiff_t, ptrdiff_t)
    ptrdiff_t gram_cells(ptrdiff_t, ptrdiff_t)
    ptrdiff_t project_scratch(ptrdiff_t, ptrdiff_t)
    ptrdiff_t root_scratch(ptrdiff_t)
    const kernel_set *supported_set(int)
    int thread_limit()
    int place_count()
    int place_size(int)
    void place_cores(int, int *)
    void survive_forks()
    double wall_seconds()
    double thread_seconds()


# Waking a thread costs about as much as this many multiply-adds.
cdef double WORK_PER_THREAD = 3e5
# A Gram matrix has a partial sum for each slab, so slabs are few, and a large matrix has fewer.
cdef double MOST_SLABS = 8, MOST_SUM_CELLS = 1 << 23
cdef ptrdiff_t TILE_ROWS = 256  # whose terms stay in the L2 cache
# More cells of terms than this would need fresh pages, which cost more than computing them again.
cdef double MOST_STORED_CELLS = 1 << 22
# On a busy machine OpenMP waits milliseconds for a thread that has no core. When a call took longer
# than one thread would have, the process stays serial for this many times what it lost.
cdef double PATIENCE = 10
cdef double serial_until = 0

cdef const kernel_set *active = supported_set(0)
survive_forks()


def instruction_sets():
    """Name the instruction sets that this processor runs, best first."""
    names = []
    while supported_set(len(names)):
        names.append(supported_set(len(names)).name.decode())
    return names


def instruction_set():
    return active.name.decode()


def select_instruction_set(name):
    """Switch the whole process to one of ``instruction_sets()``, for tests and benchmarks."""
    global active
    active = supported_set(instruction_sets().index(name))


def openmp_threads():
    return thread_limit() or None


def openmp_cores():
    """The cores that OpenMP binds its threads to; none unless it was told to bind them."""
    cdef Scratch numbers
    cores = set()
    for place in range(place_count()):
        numbers = allocate(place_size(place))
        place_cores(place, <int *>numbers.data)
        for k in range(place_size(place)):
            cores.add((<int *>numbers.data)[k])
    return cores


cdef class Stack:
    """An array seen as a stack of matrices with contiguous rows; copied only if it is not one."""

    cdef Py_buffer view
    cdef matrix first
    cdef ptrdiff_t count, step

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef bint is_usable(self) noexcept:
        cdef int last = self.view.ndim - 1
        cdef uintptr_t misaligned = <uintptr_t>self.view.buf
        for axis in range(self.view.ndim):
            misaligned |= <uintptr_t>self.view.strides[axis]
        return (
            strcmp(self.view.format, "d") == 0
            and misaligned % sizeof(double) == 0
            and (last < 0 or self.view.shape[last] <= 1 or self.view.strides[last] == 8)
        )

    cdef matrix at(self, ptrdiff_t index) noexcept nogil:
        cdef matrix item = self.first
        if item.data:
            item.data += index * self.step
        return item


cdef Stack as_stack(array, int ndim, bint batched=False):
    """View matrices (ndim 2) or vectors (ndim 1, as single rows), after the batch axis if any."""
    cdef Stack stack = Stack.__new__(Stack)
    PyObject_GetBuffer(array, &stack.view, PyBUF_RECORDS_RO)
    if not stack.is_usable():
        PyBuffer_Release(&stack.view)
        PyObject_GetBuffer(np.array(array, np.float64, order="C"), &stack.view, PyBUF_RECORDS_RO)
    if stack.view.ndim != ndim + batched:
        raise ValueError(f"Expected an array of {ndim + batched} axes; got {stack.view.ndim}.")
    cdef Py_ssize_t *shape = stack.view.shape + batched
    cdef Py_ssize_t *strides = stack.view.strides + batched
    stack.first.data = <double *>stack.view.buf
    stack.first.rows = shape[0] if ndim == 2 else 1
    stack.first.columns = shape[ndim - 1]
    stack.first.stride = strides[0] // 8
    stack.count = stack.view.shape[0] if batched else 1
    stack.step = stack.view.strides[0] // 8
    return stack


cdef Stack ABSENT = Stack.__new__(Stack)


cdef int require(bint shapes_agree) except -1:
    if not shapes_agree:
        raise ValueError("The shapes of the arguments do not agree.")
    return 0


cdef class Scratch:
    """Uninitialised doubles, aligned for any vector."""

    cdef void *memory
    cdef double *data

    def __dealloc__(self):
        PyMem_Free(self.memory)


cdef Scratch allocate(ptrdiff_t count):
    cdef Scratch scratch = Scratch.__new__(Scratch)
    scratch.memory = PyMem_Malloc(count * sizeof(double) + 63)
    if not scratch.memory:
        raise MemoryError(f"Unable to allocate {count * sizeof(double)} bytes of scratch.")
    scratch.data = <double *>((<uintptr_t>scratch.memory + 63) // 64 * 64)
    return scratch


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


ctypedef void (*task)(const void *job, ptrdiff_t number, double *scratch) noexcept nogil


cdef double run_range(
    task run, const void *job, ptrdiff_t first, ptrdiff_t end, double *scratch
) noexcept nogil:
    """Run some tasks, and return the seconds for which the thread had a core."""
    cdef double before = thread_seconds()
    cdef ptrdiff_t number
    for number in range(first, end):
        run(job, number, scratch)
    return thread_seconds() - before


cdef void run_tasks(
    task run, const void *job, ptrdiff_t count, int threads, double *scratch, ptrdiff_t size,
    bint are_equal,
) noexcept nogil:
    """Run the tasks in any order. Each thread has `size` doubles of the scratch."""
    global serial_until
    cdef ptrdiff_t k
    if threads == 1 or wall_seconds() < serial_until:
        for k in range(count):
            run(job, k, scratch)
        return
    cdef double start = wall_seconds(), busy = 0, lost
    if are_equal:
        for k in prange(threads, num_threads=threads, schedule="static"):
            busy += run_range(
                run, job, k * count // threads, (k + 1) * count // threads, scratch + k * size
            )
    else:
        for k in prange(count, num_threads=threads, schedule="dynamic"):
            busy += run_range(run, job, k, k + 1, scratch + threadid() * size)
    lost = wall_seconds() - start - busy
    if lost > 0:
        serial_until = wall_seconds() + min(PATIENCE * lost, 1.0)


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


# Rows that are stored, or else a link's terms that are computed from the indices.
ctypedef struct row_source:
    matrix rows, indices, centres, precisions, others


# A primitive on slabs of rows. How they are cut depends on the work alone, and not on the threads.
cdef struct slab_job:
    row_source source
    ptrdiff_t n, length, slabs, tile
    void (*each)(const slab_job *job, ptrdiff_t first, matrix rows, double *scratch) noexcept nogil
    matrix weights, out  # most primitives have these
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
    cdef matrix room = take(&scratch, is_computed * job.tile, stored.columns)
    if job.cells:
        memset(job.sums + slab * job.cells, 0, job.cells * sizeof(double))
    while first < end:
        rows = rows_of(room if is_computed else stored, 0 if is_computed else first, job.tile)
        rows.rows = min(job.tile, end - first)
        if job.source.centres.rows:
            compute_terms(&job.source, first, rows, scratch)
        if job.each:
            job.each(job, first, rows, scratch)
        first += job.tile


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
        job.each, job.cells, job.tile = each, cells, TILE_ROWS
        if cells:
            self.sums = allocate(job.slabs * cells)
            job.sums = self.sums.data
        if m:
            size = max(size, (q + 1) * TILE_ROWS + bump_scratch(m, q))
            size += TILE_ROWS * padded(job.source.rows.columns) * (not job.source.rows.data)
        return self.run(slab_task, job.slabs, threads, size)


cdef inline double *sums_at(const slab_job *job, ptrdiff_t first) noexcept nogil:
    return job.sums + first // job.length * job.cells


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


cdef void gram_tile(const slab_job *job, ptrdiff_t first, matrix rows, double *scratch) noexcept nogil:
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


cdef void sums_tile(const slab_job *job, ptrdiff_t first, matrix rows, double *scratch) noexcept nogil:
    """The gradient, and then a Gram matrix for each row of the information."""
    cdef ptrdiff_t n = rows.rows, m = rows.columns, k = job.score.rows, i, j
    cdef double *weights = take(&scratch, 1, n).data
    cdef matrix scores = matrix(take(&scratch, 1, n * k).data, n, k, k)
    cdef double *w = columns_of(job.weights, first, n).data
    cdef double *sums = sums_at(job, first)
    for j in range(k):
        for i in range(n):
            scores.data[i * k + j] = row_of(job.score, j)[first + i]
    if k:
        active.add_gram(scores, rows, w, gram_sums(sums, k, False), scratch)
    for j in range(job.information.rows):
        for i in range(n):
            weights[i] = row_of(job.information, j)[first + i] * (w[i] if w else 1)
        active.add_gram(rows, rows, weights, gram_sums(sums + gram_cells(k + j * m, m), m, True), scratch)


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
                row_of(job.root, a * d + i)[j] = whole[j] * ((j >= i) + (j > i))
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
    job.weights, job.centres = call.view(log_shares, 1, 1, classes), call.view(powers, 2, count, classes)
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


cdef void covariance_block(matrix root, ptrdiff_t first, matrix out, double *scratch) noexcept nogil:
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
    cdef double total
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
        active.dots(rows_of(block, i % m, 1), rows_of(roughness, i % m, 1), matrix(&total, 1, 1, 1))
        job.more_out.data[i] = 1 - strengths[i] * total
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


cdef void lay_out(
    const slab_job *job, ptrdiff_t a, matrix lower, double *diagonal
) noexcept nogil:
    """One direction's penalised Hessian: its leading columns, and all of its diagonal."""
    cdef ptrdiff_t p = lower.rows, d = job.information.columns, dense = lower.columns, i, j
    cdef double *row
    for i in range(p):
        row = row_of(lower, i)
        if i < d:
            memcpy(row, row_of(job.information, a * d + i), d * sizeof(double))
        else:
            memcpy(row, row_of(job.cross, a * (p - d) + i - d), dense * sizeof(double))
        diagonal[i] = (row[i] if i < d else row_of(job.totals, a)[i - d]) + row_of(job.weights, a)[i]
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
        active.dots(rows_of(lower, i, 1), rows_of(covariances, i, 1), matrix(variances + i, 1, 1, 1))
        variances[i] += 1 / diagonal[i]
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
    cdef matrix own = call.view(variances, 2, q, p), scales = call.view(widths, 2, q, weights.columns)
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
