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

The primitives on single rows are cut into a few slabs of rows, which are dealt out in the same way.
"""

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cython.parallel cimport prange, threadid
from libc.math cimport log2
from libc.stddef cimport ptrdiff_t
from libc.stdint cimport uintptr_t
from libc.string cimport strcmp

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
cdef double WORK_PER_THREAD = 1e6
# A Gram matrix has a partial sum for each slab, so slabs are few, and a large matrix has one.
cdef double MOST_SLABS = 8, MOST_SLAB_CELLS = 1 << 20
# On a busy machine OpenMP waits milliseconds for a thread that has no core. When a call took longer
# than one thread would have, the process stays serial for this many times what it lost.
cdef double PATIENCE = 30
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


cdef void run_tasks(
    task run, const void *job, ptrdiff_t count, int threads, double *scratch, ptrdiff_t size
) noexcept nogil:
    """Run the tasks in any order. Each thread has `size` doubles of the scratch."""
    global serial_until
    cdef ptrdiff_t number
    if threads == 1 or wall_seconds() < serial_until:
        for number in range(count):
            run(job, number, scratch)
        return
    cdef double start = wall_seconds(), busy = 0, before, lost
    for number in prange(count, num_threads=threads, schedule="dynamic"):
        before = thread_seconds()
        run(job, number, scratch + threadid() * size)
        busy += thread_seconds() - before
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
            run_tasks(strip_task, &each_strip, strips, threads, scratch.data, size)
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
    matrix rows, first, second, out
    double *vector
    ptrdiff_t length


cdef matrix slab(matrix whole, const slab_job *job, ptrdiff_t number) noexcept nogil:
    whole.data += number * job.length * whole.stride
    whole.rows = min(job.length, whole.rows - number * job.length)
    return whole


cdef ptrdiff_t cut_slabs(slab_job *job, double work_per_row) noexcept:
    """Set the slabs' length, and return their number."""
    cdef ptrdiff_t n = job.rows.rows
    cdef ptrdiff_t count = <ptrdiff_t>min(MOST_SLABS, n * work_per_row / WORK_PER_THREAD, n / STRIP)
    count = max(1, count - count % 2)
    job.length = max(1, (n + count - 1) // count)
    return max(1, (n + job.length - 1) // job.length)


cdef int run_slabs(task run, slab_job *job, ptrdiff_t count, int threads, ptrdiff_t size) except -1:
    threads, size = <int>max(1, min(threads, count)), (size + 7) // 8 * 8
    cdef Scratch scratch = allocate(threads * size)
    with nogil:
        run_tasks(run, job, count, threads, scratch.data, size)
    return 0


cdef void bumps_task(const void *given, ptrdiff_t k, double *scratch) noexcept nogil:
    cdef const slab_job *job = <const slab_job *>given
    active.bumps(slab(job.rows, job, k), job.first, job.second, slab(job.out, job, k), scratch)


def bumps(points, centres, precisions, int threads=1):
    cdef Stack x = as_stack(points, 2), c = as_stack(centres, 2), p = as_stack(precisions, 2)
    cdef ptrdiff_t m = c.first.rows, d = c.first.columns
    require(x.first.columns == d == p.first.columns and p.first.rows == m)
    result = np.empty((x.first.rows, m))
    cdef Stack out = as_stack(result, 2)
    cdef slab_job job = slab_job(x.first, c.first, p.first, out.first, NULL, 0)
    run_slabs(bumps_task, &job, cut_slabs(&job, m * (3 * d + 16)), threads, bump_scratch(m, d))
    return result


cdef void gram_task(const void *given, ptrdiff_t k, double *scratch) noexcept nogil:
    """Each slab has a result of its own, and they lie one after another."""
    cdef const slab_job *job = <const slab_job *>given
    cdef matrix out = job.out
    cdef double *weights = job.vector + k * job.length if job.vector else NULL
    out.data += k * out.rows * out.columns
    active.gram(slab(job.rows, job, k), slab(job.first, job, k), weights, out, scratch)


def gram(left, right, weights=None, int threads=1):
    cdef bint batched = left.ndim == 3
    cdef Stack a = as_stack(left, 2, batched)
    cdef Stack b = a if right is left else as_stack(right, 2, batched)
    cdef Stack w = ABSENT if weights is None else as_stack(weights, 1, batched)
    require(a.count == b.count and a.first.rows == b.first.rows)
    require(weights is None or (w.count == a.count and w.first.columns == a.first.rows))
    cdef ptrdiff_t rows = a.first.columns, columns = b.first.columns, i, count = 1
    cdef slab_job job = slab_job(a.first, b.first, b.first, b.first, NULL, a.first.rows)
    if not batched and rows * columns <= MOST_SLAB_CELLS:
        count = cut_slabs(&job, rows * (columns + 8) / (2.0 if a is b else 1.0))
    result = np.empty((a.count * count, rows, columns))
    cdef Stack out = as_stack(result, 2, True)
    for i in range(a.count):
        job.rows, job.first, job.vector, job.out = a.at(i), b.at(i), w.at(i).data, out.at(i)
        run_slabs(gram_task, &job, count, threads, gram_scratch(rows, columns))
    return result if batched else result[0] if count == 1 else result.sum(axis=0)


cdef void project_task(const void *given, ptrdiff_t k, double *scratch) noexcept nogil:
    cdef const slab_job *job = <const slab_job *>given
    cdef matrix rows = slab(job.rows, job, k)
    active.project(rows, job.vector, job.first, False, slab(job.out, job, k), scratch)


def project(points, origin, directions, int threads=1):
    cdef bint batched = points.ndim == 3
    cdef Stack x = as_stack(points, 2, batched), b = as_stack(directions, 2, batched)
    cdef Stack o = ABSENT if origin is None else as_stack(origin, 1, batched)
    cdef ptrdiff_t d = b.first.rows, k = b.first.columns, i
    require(x.count == b.count and x.first.columns == d)
    require(origin is None or (o.count == x.count and o.first.columns == d))
    result = np.empty(points.shape[:batched] + (x.first.rows, k))
    cdef Stack out = as_stack(result, 2, batched)
    cdef slab_job job
    for i in range(x.count):
        job = slab_job(x.at(i), b.at(i), b.at(i), out.at(i), o.at(i).data, 0)
        run_slabs(project_task, &job, cut_slabs(&job, d * (k + 8)), threads, project_scratch(d, k))
    return result


cdef void leverages_task(const void *given, ptrdiff_t k, double *scratch) noexcept nogil:
    cdef const slab_job *job = <const slab_job *>given
    active.project(slab(job.rows, job, k), NULL, job.first, True, slab(job.out, job, k), scratch)


def leverages(points, root, int threads=1):
    cdef Stack x = as_stack(points, 2), b = as_stack(root.T, 2)
    cdef ptrdiff_t d = b.first.rows, k = b.first.columns
    require(x.first.columns == d)
    result = np.zeros((x.first.rows, 1))
    cdef Stack out = as_stack(result, 2)
    cdef slab_job job = slab_job(x.first, b.first, b.first, out.first, NULL, 0)
    run_slabs(leverages_task, &job, cut_slabs(&job, d * k / 2.0), threads, project_scratch(d, k))
    return result[:, 0]


def spread_out(points, ptrdiff_t count):
    cdef Stack stack = as_stack(points, 2)
    cdef matrix x = stack.first
    cdef Scratch scratch = allocate(x.rows)
    cdef double *nearest = scratch.data
    cdef double square, gap, farthest
    cdef ptrdiff_t i, k, last, row = 0
    chosen = []
    while len(chosen) < min(count, x.rows):
        chosen.append(row)
        last, farthest = row, 0
        for i in range(x.rows):
            square = 0
            for k in range(x.columns):
                gap = x.data[i * x.stride + k] - x.data[last * x.stride + k]
                square += gap * gap
            square *= 1 - 1e-9 * i
            if last == 0 or square < nearest[i]:
                nearest[i] = square
            if nearest[i] > farthest:
                row, farthest = i, nearest[i]
        if farthest < 1e-4:
            break
    return np.array(chosen, np.intp)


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
