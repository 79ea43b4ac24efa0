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
thread takes a run of them, which it mostly finds in its cache from the call before.
"""

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cython.parallel cimport prange, threadid
from libc.math cimport log2
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy, memset, strcmp

import numpy as np


cdef extern from "_simd/platform.h" nogil:
    const ptrdiff_t STRIP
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

    ctypedef struct kernel_set:
        const char *name
        void pair_strip(const pair_job *, ptrdiff_t, double *, double *) nogil
        void waves(matrix, matrix, matrix, double *) nogil
        void wave_sums(matrix, matrix, matrix, matrix, double *) nogil
        void squash(const double *, ptrdiff_t, double *, double *) nogil
        void student(const double *, const double *, double, double, matrix) nogil
        void dots(matrix, matrix, matrix) nogil
        void bumps(matrix, matrix, matrix, matrix, double *) nogil
        void gram(matrix, matrix, const double *, matrix, double *) nogil
        void project(matrix, const double *, matrix, bint, matrix, double *) nogil
        bint inverse_root(matrix, matrix, double *) nogil

    ptrdiff_t pair_scratch(ptrdiff_t)
    ptrdiff_t wave_scratch(ptrdiff_t, ptrdiff_t)
    ptrdiff_t bump_scratch(ptrdiff_t, ptrdiff_t)
    ptrdiff_t gram_scratch(ptrdiff_t, ptrdiff_t)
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
# A Gram matrix has a partial sum for each slab, so slabs are few, and a large matrix has one.
cdef double MOST_SLABS = 8, MOST_SLAB_CELLS = 1 << 20
cdef ptrdiff_t CHUNK = 256  # rows of a slab whose intermediate results stay in the L1 cache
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


# A primitive on slabs of rows. How they are cut depends on the work alone, and not on the threads.
ctypedef struct slab_job:
    ptrdiff_t n, length, slabs
    matrix rows, weights, out  # most primitives have these
    matrix centres, precisions, coef, root, score, information, more, more_out
    double df, spread
    const int *codes  # (n, factors)
    ptrdiff_t factors


cdef inline double *row_of(matrix whole, ptrdiff_t i) noexcept nogil:
    return whole.data + i * whole.stride


cdef inline matrix rows_of(matrix whole, ptrdiff_t first, ptrdiff_t count) noexcept nogil:
    whole.data, whole.rows = row_of(whole, first), count
    return whole


cdef inline matrix columns_of(matrix whole, ptrdiff_t first, ptrdiff_t count) noexcept nogil:
    if whole.data:
        whole.data, whole.columns = whole.data + first, count
    return whole


cdef inline matrix take(double **scratch, ptrdiff_t rows, ptrdiff_t columns) noexcept nogil:
    """A matrix from the front of the scratch, which stays aligned."""
    cdef matrix taken = matrix(scratch[0], rows, columns, columns)
    scratch[0] += (rows * columns + 7) // 8 * 8
    return taken


cdef inline ptrdiff_t slab_length(const slab_job *job, ptrdiff_t slab) noexcept nogil:
    return min(job.length, job.n - slab * job.length)


cdef class Call:
    """A job, and the arrays that it points into."""

    cdef slab_job job
    cdef list held

    def __cinit__(self):
        self.held = []

    cdef matrix view(self, array, int ndim, ptrdiff_t rows=-1, ptrdiff_t columns=-1) except *:
        """The array as a matrix, which must have any sizes that are given. None has no data."""
        if array is None:
            return ABSENT.first
        cdef Stack stack = as_stack(array, ndim)
        require(rows in (-1, stack.first.rows) and columns in (-1, stack.first.columns))
        self.held.append(stack)
        return stack.first

    cdef int read_codes(self, codes, ptrdiff_t levels, ptrdiff_t paired) except -1:
        """All must be below `levels`, and those of every factor but the last below `paired`."""
        cdef const int[:, ::1] table = np.ascontiguousarray(codes, np.intc)
        self.held.append(table)
        self.job.n, self.job.factors = table.shape[0], table.shape[1]
        require(self.job.factors > 0)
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

    cdef ptrdiff_t cut(self, ptrdiff_t n, double work_per_row, double most=MOST_SLABS) noexcept:
        """Cut n rows into slabs, and return their number."""
        cdef ptrdiff_t count = <ptrdiff_t>min(most, n * work_per_row / WORK_PER_THREAD, n / STRIP)
        count = max(1, count - count % 2)
        self.job.n, self.job.length = n, max(1, (n + count - 1) // count)
        self.job.slabs = max(1, (n + self.job.length - 1) // self.job.length)
        return self.job.slabs

    cdef int run(
        self, task each, ptrdiff_t count, int threads, ptrdiff_t size, bint are_equal=True
    ) except -1:
        threads, size = <int>max(1, min(threads, count)), (size + 71) // 8 * 8
        cdef Scratch scratch = allocate(threads * size)
        with nogil:
            run_tasks(each, &self.job, count, threads, scratch.data, size, are_equal)
        return 0


cdef void gram_task(const void *given, ptrdiff_t slab, double *scratch) noexcept nogil:
    """Each slab has a result of its own, and they lie one after another."""
    cdef const slab_job *job = <const slab_job *>given
    cdef ptrdiff_t first = slab * job.length, n = slab_length(job, slab), a = job.rows.columns
    active.gram(
        rows_of(job.rows, first, n),
        rows_of(job.more, first, n),
        columns_of(job.weights, first, n).data,
        rows_of(job.out, slab * a, a),
        scratch,
    )


def gram(left, right, weights=None, int threads=1):
    cdef bint batched = left.ndim == 3
    cdef Stack a = as_stack(left, 2, batched)
    cdef Stack b = a if right is left else as_stack(right, 2, batched)
    cdef Stack w = ABSENT if weights is None else as_stack(weights, 1, batched)
    require(a.count == b.count and a.first.rows == b.first.rows)
    require(weights is None or (w.count == a.count and w.first.columns == a.first.rows))
    cdef ptrdiff_t rows = a.first.columns, columns = b.first.columns, i
    cdef double most = 1 if rows * columns > MOST_SLAB_CELLS else MOST_SLABS
    cdef Call call = Call()
    cdef ptrdiff_t slabs = call.cut(
        a.first.rows, (rows + 8) * (columns + 16) / (1.0 + (a is b)), most
    )
    result = np.empty((a.count, slabs * rows, columns))
    cdef Stack out = as_stack(result, 2, True)
    for i in range(a.count):
        call.job.rows, call.job.more, call.job.weights = a.at(i), b.at(i), w.at(i)
        call.job.out = out.at(i)
        call.run(gram_task, slabs, threads, gram_scratch(rows, columns))
    if slabs > 1:
        result = np.add.reduce(result.reshape(a.count, slabs, rows, columns), 1)
    return result if batched else result[0]


cdef void project_task(const void *given, ptrdiff_t slab, double *scratch) noexcept nogil:
    cdef const slab_job *job = <const slab_job *>given
    cdef ptrdiff_t first = slab * job.length, n = slab_length(job, slab)
    cdef matrix rows = rows_of(job.rows, first, n)
    active.project(rows, job.centres.data, job.coef, False, rows_of(job.out, first, n), scratch)


def project(points, origin, directions, int threads=1):
    cdef bint batched = points.ndim == 3
    cdef Stack x = as_stack(points, 2, batched), b = as_stack(directions, 2, batched)
    cdef Stack o = ABSENT if origin is None else as_stack(origin, 1, batched)
    cdef ptrdiff_t d = b.first.rows, k = b.first.columns, i
    require(x.count == b.count and x.first.columns == d)
    require(origin is None or (o.count == x.count and o.first.columns == d))
    result = np.empty(points.shape[:batched] + (x.first.rows, k))
    cdef Stack out = as_stack(result, 2, batched)
    cdef Call call = Call()
    for i in range(x.count):
        call.job.rows, call.job.centres, call.job.coef = x.at(i), o.at(i), b.at(i)
        call.job.out = out.at(i)
        slabs = call.cut(x.first.rows, (d + 8) * (k + 16))
        call.run(project_task, slabs, threads, project_scratch(d, k))
    return result


cdef void terms_task(const void *given, ptrdiff_t slab, double *scratch) noexcept nogil:
    cdef const slab_job *job = <const slab_job *>given
    cdef ptrdiff_t first = slab * job.length, n = slab_length(job, slab), q = job.rows.rows, a, i
    cdef matrix z = columns_of(job.rows, first, n), out = rows_of(job.out, first, n)
    cdef matrix squashed = take(&scratch, q, n), slopes = take(&scratch, 1, n)
    if job.centres.rows > 1 + q:
        for a in range(q):
            active.squash(row_of(z, a), n, row_of(squashed, a), slopes.data)
        active.bumps(squashed, job.centres, job.precisions, out, scratch)
    for i in range(n):
        row_of(out, i)[0] = 1
        for a in range(q):
            row_of(out, i)[1 + a] = row_of(z, a)[i]
        if job.more.data:
            memcpy(
                row_of(out, i) + job.centres.rows,
                row_of(job.more, first + i),
                job.more.columns * sizeof(double),
            )


cdef aligned_rows(ptrdiff_t n, ptrdiff_t columns):
    """An empty matrix whose rows start on cache lines, so that no vector straddles two."""
    cdef ptrdiff_t stride = (columns + 7) // 8 * 8 if columns > 8 else columns
    memory = np.empty(n * stride + 8)
    cdef uintptr_t address = <uintptr_t>as_stack(memory, 1).first.data
    return np.ndarray((n, columns), float, memory, -address % 64, (8 * stride, 8))


def link_terms(indices, centres, precisions, columns=None, int threads=1):
    cdef Call call = Call()
    cdef slab_job *job = &call.job
    job.rows = call.view(indices, 2)
    cdef ptrdiff_t q = job.rows.rows, n = job.rows.columns, m = len(centres)
    require(m > q)
    job.centres, job.precisions = call.view(centres, 2, m, q), call.view(precisions, 2, m, q)
    job.more = call.view(columns, 2, n)
    result = aligned_rows(n, m + job.more.columns)
    job.out = call.view(result, 2)
    call.cut(n, 16 * m + 3 * q * (m - q))
    scratch = (m > q + 1) * ((q + 1) * job.length + bump_scratch(m, q))
    call.run(terms_task, job.slabs, threads, scratch)
    return result


cdef void values_task(const void *given, ptrdiff_t slab, double *scratch) noexcept nogil:
    cdef const slab_job *job = <const slab_job *>given
    cdef ptrdiff_t first = slab * job.length, n = slab_length(job, slab), d = job.rows.columns
    cdef matrix out = columns_of(job.out, first, n)
    cdef ptrdiff_t i, k, f
    cdef double total
    active.dots(rows_of(job.rows, first, n), job.coef, out)
    for k in range(out.rows if job.codes else 0):
        for i in range(n):
            total = 0
            for f in range(job.factors):
                total += row_of(job.coef, k)[d + job.codes[(first + i) * job.factors + f]]
            row_of(out, k)[i] += total


def linear_values(columns, codes, coef, int threads=1):
    cdef Call call = Call()
    cdef slab_job *job = &call.job
    job.rows, job.coef = call.view(columns, 2), call.view(coef, 2)
    cdef ptrdiff_t n = job.rows.rows, d = job.rows.columns, levels = job.coef.columns - d
    require(levels == 0 if codes is None else levels > 0 and len(codes) == n)
    if codes is not None:
        call.read_codes(codes, levels, levels)
    result = np.empty((job.coef.rows, n))
    job.out = call.view(result, 2)
    cdef ptrdiff_t slabs = call.cut(n, (2 + job.coef.rows) * (4 * d + 16 * job.factors + 16))
    call.run(values_task, slabs, threads, 0)
    return result


cdef void sums_task(const void *given, ptrdiff_t number, double *scratch) noexcept nogil:
    """One slab's Gram matrix under one row of the information. The first also has the gradient."""
    cdef const slab_job *job = <const slab_job *>given
    cdef ptrdiff_t count = max(job.information.rows, 1), slab = number // count, r = number % count
    cdef ptrdiff_t first = slab * job.length, n = slab_length(job, slab)
    cdef ptrdiff_t m = job.rows.columns, k = job.score.rows, i, j
    cdef matrix rows = rows_of(job.rows, first, n), scores = take(&scratch, n, k)
    cdef matrix out = rows_of(job.out, slab * (job.information.rows * m + k), m)
    cdef double *w = columns_of(job.weights, first, n).data
    cdef double *weights = take(&scratch, 1, n).data
    if job.information.rows:
        for i in range(n):
            weights[i] = row_of(job.information, r)[first + i] * (w[i] if w else 1)
        active.gram(rows, rows, weights, rows_of(out, k + r * m, m), scratch)
    if r == 0:
        for j in range(k):
            for i in range(n):
                row_of(scores, i)[j] = row_of(job.score, j)[first + i]
        active.gram(scores, rows, w, rows_of(out, 0, k), scratch)


def normal_sums(columns, score, information, weights=None, int threads=1):
    cdef Call call = Call()
    cdef slab_job *job = &call.job
    job.rows = call.view(columns, 2)
    cdef ptrdiff_t n = job.rows.rows, m = job.rows.columns
    job.score, job.information = call.view(score, 2, -1, n), call.view(information, 2, -1, n)
    job.weights = call.view(weights, 1, 1, n)
    cdef ptrdiff_t k = job.score.rows, r = job.information.rows, count = max(r, 1)
    cdef double most = min(MOST_SLABS / count, 8 * MOST_SLAB_CELLS / (1.0 + r * m * m))
    cdef double work = (r * m / 2.0 + 4 * k + 8) * (m + 16)
    call.cut(n, work, max(most, 2))
    sums = np.empty((job.slabs * (k + r * m), m))
    job.out = call.view(sums, 2)
    threads = threads if n * work > 2 * WORK_PER_THREAD else 1
    cdef ptrdiff_t size = (k + 1) * job.length + gram_scratch(max(m, k), m)
    call.run(sums_task, job.slabs * count, threads, size)
    if job.slabs > 1:
        sums = np.add.reduce(sums.reshape(job.slabs, k + r * m, m))
    return sums[:k], sums[k:].reshape(r, m, m)


cdef void level_sums_task(const void *given, ptrdiff_t number, double *scratch) noexcept nogil:
    """One factor under one row of the information, so that no two tasks add to one level."""
    cdef const slab_job *job = <const slab_job *>given
    cdef ptrdiff_t r = number // job.factors, f = number % job.factors, d = job.rows.columns, i, j
    cdef ptrdiff_t levels = job.out.rows // job.information.rows
    cdef const int *codes
    cdef const double *row
    cdef double *sums
    cdef double weight
    for i in range(job.n):
        codes, row = job.codes + i * job.factors, row_of(job.rows, i)
        weight, sums = row_of(job.information, r)[i], row_of(job.out, r * levels + codes[f])
        sums[0] += row_of(job.score, r)[i]
        sums[1] += weight
        for j in range(d):
            sums[2 + j] += weight * row[j]
        for j in range(f):
            sums[2 + d + codes[j]] += weight


def level_sums(
    columns, codes, score, information, ptrdiff_t levels, ptrdiff_t paired, int threads=1
):
    cdef Call call = Call()
    cdef slab_job *job = &call.job
    call.read_codes(codes, levels, paired)
    job.rows, job.score = call.view(columns, 2, job.n), call.view(score, 2, -1, job.n)
    cdef ptrdiff_t r = job.score.rows, d = job.rows.columns
    job.information = call.view(information, 2, r, job.n)
    sums = np.zeros((r * levels, 2 + d + paired))
    job.out = call.view(sums, 2)
    threads = threads if 16.0 * job.n * r * job.factors * (d + 8) > WORK_PER_THREAD else 1
    call.run(level_sums_task, r * job.factors, threads, 0, False)
    sums = sums.reshape(r, levels, 2 + d + paired)
    return sums[:, :, 0], sums[:, :, 1], sums[:, :, 2 : 2 + d], sums[:, :, 2 + d :]


cdef double absorb_levels(const slab_job *job, ptrdiff_t i, double *rest) noexcept nogil:
    """Set a row's columns less their regression on its levels, and return the levels' leverage."""
    cdef const int *codes = job.codes + i * job.factors
    cdef ptrdiff_t d = job.rows.columns, f, j
    cdef const double *slopes
    cdef double pairs = 0, own = 0
    memcpy(rest, row_of(job.rows, i), d * sizeof(double))
    for f in range(job.factors):
        slopes = row_of(job.coef, codes[f])
        for j in range(d):
            rest[j] -= slopes[j]
        own += job.weights.data[codes[f]]
        for j in range(f):
            pairs += row_of(job.more, codes[f])[codes[j]]
    return own + 2 * pairs


cdef void leverages_task(const void *given, ptrdiff_t slab, double *scratch) noexcept nogil:
    cdef const slab_job *job = <const slab_job *>given
    cdef ptrdiff_t first = slab * job.length, n = slab_length(job, slab), i
    cdef matrix rows = rows_of(job.rows, first, n), out = rows_of(job.out, first, n)
    cdef double *of_levels = NULL
    if job.codes:
        rows, of_levels = take(&scratch, n, rows.columns), take(&scratch, 1, n).data
        for i in range(n):
            of_levels[i] = absorb_levels(job, first + i, row_of(rows, i))
    active.project(rows, NULL, job.root, True, out, scratch)
    for i in range(n if job.codes else 0):
        out.data[i] += of_levels[i]


def leverages(columns, root, levels=None, int threads=1):
    cdef Call call = Call()
    cdef slab_job *job = &call.job
    job.rows = call.view(columns, 2)
    cdef ptrdiff_t n = job.rows.rows, d = job.rows.columns
    job.root = call.view(root.T, 2, d)
    if levels is not None:
        codes, slopes, variances, covariances = levels
        require(len(codes) == n)
        job.coef, job.weights = call.view(slopes, 2, -1, d), call.view(variances, 1, 1, len(slopes))
        job.more = call.view(covariances, 2, job.coef.rows)
        call.read_codes(codes, job.coef.rows, job.more.columns)
    result = np.zeros((n, 1))
    job.out = call.view(result, 2)
    call.cut(n, (d + 16) * (job.root.columns / 2.0 + 8 * job.factors))
    cdef ptrdiff_t size = project_scratch(d, job.root.columns)
    call.run(leverages_task, job.slabs, threads, size + (job.factors > 0) * job.length * (d + 1))
    return result[:, 0]


cdef void student_task(const void *given, ptrdiff_t slab, double *scratch) noexcept nogil:
    cdef const slab_job *job = <const slab_job *>given
    cdef ptrdiff_t first = slab * job.length
    cdef matrix out = columns_of(job.out, first, slab_length(job, slab))
    active.student(job.rows.data + first, job.more.data + first, job.df, job.spread, out)


def student(residuals, log_scales, double df, double spread, int threads=1):
    cdef Call call = Call()
    cdef slab_job *job = &call.job
    job.rows, job.df, job.spread = call.view(residuals, 1), df, spread
    job.more = call.view(log_scales, 1, 1, job.rows.columns)
    result = np.empty((5, job.rows.columns))
    job.out = call.view(result, 2)
    call.run(student_task, call.cut(job.rows.columns, 100), threads, 0)
    return result


cdef void find_slopes(
    const slab_job *job, ptrdiff_t first, matrix slopes, double *scratch
) noexcept nogil:
    """A chunk's slopes, as q k rows. `job.more` has each one's two moments of the terms."""
    cdef ptrdiff_t n = slopes.columns, k = job.coef.rows, a, j, i
    cdef matrix moments = take(&scratch, job.more.rows, n), index = take(&scratch, 3, n)
    cdef double *squashed = row_of(index, 1)
    cdef double *rates = row_of(index, 2)
    cdef double *pulls
    cdef double *out
    cdef double linear
    active.dots(rows_of(job.rows, first, n), job.more, moments)
    for a in range(job.centres.columns):
        for i in range(n):
            index.data[i] = row_of(job.rows, first + i)[1 + a]
        active.squash(index.data, n, squashed, rates)
        for j in range(k):
            pulls, out = row_of(moments, 2 * (a * k + j)), row_of(slopes, a * k + j)
            linear = row_of(job.coef, j)[1 + a]
            for i in range(n):
                out[i] = linear + rates[i] * (pulls[i] - squashed[i] * pulls[n + i])


cdef inline void add_products(
    double *sums, const double *a, const double *b, ptrdiff_t n, bint is_first
) noexcept nogil:
    cdef ptrdiff_t i
    if is_first:
        for i in range(n):
            sums[i] = a[i] * b[i]
    else:
        for i in range(n):
            sums[i] += a[i] * b[i]


cdef void chain_rule(const slab_job *job, ptrdiff_t first, ptrdiff_t n) noexcept nogil:
    """From the slopes, the other three results for a chunk."""
    cdef ptrdiff_t q = job.centres.columns, k = job.coef.rows, a, j, other, pair
    cdef matrix out = columns_of(job.out, first, n), totals = columns_of(job.more_out, first, n)
    cdef matrix information = columns_of(job.information, first, n)
    cdef double *w = job.weights.data + first
    cdef double *slope
    cdef double *curved
    for a in range(q):
        for j in range(k):
            slope, curved = row_of(out, a * k + j), row_of(out, (q + a) * k + j)
            if information.rows <= k:
                add_products(curved, slope, row_of(information, j % information.rows), n, True)
            for other in range(k if information.rows > k else 0):
                pair = max(j, other) * (max(j, other) + 1) // 2 + min(j, other)
                add_products(
                    curved, row_of(out, a * k + other), row_of(information, pair), n, other == 0
                )
            add_products(curved, curved, w, n, True)
            add_products(row_of(totals, a), slope, row_of(job.score, j) + first, n, j == 0)
            add_products(row_of(totals, q + a), slope, curved, n, j == 0)
        add_products(row_of(totals, a), row_of(totals, a), w, n, True)


cdef void index_task(const void *given, ptrdiff_t slab, double *scratch) noexcept nogil:
    cdef const slab_job *job = <const slab_job *>given
    cdef ptrdiff_t first = slab * job.length, end = first + slab_length(job, slab), n
    while first < end:
        n = min(CHUNK, end - first)
        find_slopes(job, first, columns_of(job.out, first, n), scratch)
        chain_rule(job, first, n)
        first += n


def index_derivatives(terms, centres, precisions, coef, score, information, weights, int threads=1):
    cdef Call call = Call()
    cdef slab_job *job = &call.job
    job.rows = call.view(terms, 2)
    cdef ptrdiff_t n = job.rows.rows, m = job.rows.columns, a, j, t
    job.centres, job.coef = call.view(centres, 2, m), call.view(coef, 2, -1, m)
    cdef ptrdiff_t q = job.centres.columns, k = job.coef.rows
    job.precisions, job.weights = call.view(precisions, 2, m, q), call.view(weights, 1, 1, n)
    job.score, job.information = call.view(score, 2, k, n), call.view(information, 2, -1, n)
    require(m > q and k > 0 and job.information.rows in (1, k, k * (k + 1) // 2))
    cdef ptrdiff_t stride = (m + 7) // 8 * 8
    cdef Scratch moments = allocate(2 * q * k * stride)
    job.more = matrix(moments.data, 2 * q * k, m, stride)
    cdef double *pulls
    for a in range(q):
        for j in range(k):
            pulls = row_of(job.more, 2 * (a * k + j))
            for t in range(m):
                pulls[stride + t] = row_of(job.precisions, t)[a] * row_of(job.coef, j)[t]
                pulls[t] = pulls[stride + t] * row_of(job.centres, t)[a]
    slopes, totals = np.empty((2 * q * k, n)), np.empty((2 * q, n))
    job.out, job.more_out = call.view(slopes, 2), call.view(totals, 2)
    call.cut(n, q * (2 * k * (m + 60) + 8 * job.information.rows))
    call.run(index_task, job.slabs, threads, (2 * q * k + 3) * CHUNK)
    slopes = slopes.reshape(2, q, k, n)
    return totals[:q], totals[q:], slopes[0], slopes[1]


cdef bint solve_in_place(const slab_job *job, double *scratch) noexcept nogil:
    """`job.score` comes in as the gradient and leaves as the step. `job.out` gets the pull."""
    cdef ptrdiff_t size = job.information.rows, m = job.rows.rows, start, i, j
    cdef matrix penalised = take(&scratch, size, size), block = take(&scratch, m, m)
    cdef matrix half = take(&scratch, size, job.score.rows), below
    cdef double *strengths = job.weights.data
    cdef double total
    for i in range(size):
        start = i - i % m
        memcpy(row_of(penalised, i), row_of(job.information, i), size * sizeof(double))
        for j in range(m):
            row_of(penalised, i)[start + j] += strengths[i] * row_of(job.rows, i - start)[j]
        row_of(penalised, i)[i] *= 1 + 1e-11
    if not active.inverse_root(penalised, job.root, scratch):
        return False
    for i in range(size // m):
        active.dots(job.rows, columns_of(job.coef, i * m, m), columns_of(job.out, i * m, m))
    for j in range(job.score.rows):
        for i in range(size):
            row_of(job.out, j)[i] = row_of(job.score, j)[i] - strengths[i] * row_of(job.out, j)[i]
    active.dots(job.out, job.root, half)
    active.gram(half, job.root, NULL, job.score, scratch)
    for i in range(size):
        if i % m == 0:  # the root is zero above this block
            below = columns_of(rows_of(job.root, i, size - i), i, m)
            active.gram(below, below, NULL, block, scratch)
        active.dots(rows_of(block, i % m, 1), rows_of(job.rows, i % m, 1), matrix(&total, 1, 1, 1))
        job.more_out.data[i] = 1 - strengths[i] * total
    return True


def penalised_step(hessian, gradient, coef, roughness, strengths):
    cdef Call call = Call()
    cdef slab_job *job = &call.job
    cdef ptrdiff_t size = len(hessian), m = len(roughness), r = len(gradient)
    require(m > 0 and size % m == 0)
    step, pull = np.array(gradient, np.float64, order="C"), np.empty((r, size))
    root, df = np.empty((size, size)), np.empty(size)
    job.information, job.rows = call.view(hessian, 2, size, size), call.view(roughness, 2, m, m)
    job.score, job.coef = call.view(step, 2, r, size), call.view(coef, 2, r, size)
    job.weights, job.more_out = call.view(strengths, 1, 1, size), call.view(df, 1)
    job.out, job.root = call.view(pull, 2), call.view(root, 2)
    cdef Scratch scratch = allocate(
        size * (size + r) + m * m + 24 + max(root_scratch(size), gram_scratch(max(m, r), size))
    )
    cdef bint is_definite
    with nogil:
        is_definite = solve_in_place(job, scratch.data)
    if not is_definite:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    return step, root, df, float(np.vdot(step, pull))


def spread_out(points, ptrdiff_t count):
    cdef Stack stack = as_stack(points.T, 2)
    cdef matrix x = stack.first
    cdef ptrdiff_t n = x.columns, i, k, found = 0, row = 0
    cdef Scratch scratch = allocate(2 * n)
    cdef double *nearest = scratch.data
    cdef double *squares = scratch.data + n
    cdef double *axis
    cdef double centre, farthest = 1
    chosen = np.empty(max(0, min(count, n)), np.intp)
    while found < len(chosen) and farthest >= 1e-4:
        chosen[found] = row
        memset(squares, 0, n * sizeof(double))
        for k in range(x.rows):
            axis = row_of(x, k)
            centre = axis[row]
            for i in range(n):
                squares[i] += (axis[i] - centre) * (axis[i] - centre)
        for i in range(n):
            squares[i] *= 1 - 1e-9 * <int>i
            nearest[i] = min(nearest[i], squares[i]) if found else squares[i]
        found, farthest = found + 1, 0
        for i in range(n):
            if nearest[i] > farthest:
                row, farthest = i, nearest[i]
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
