# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
# cython: freethreading_compatible=True
"""The numerical primitives in native code. ``_reference.py`` says what each one computes.

The files of ``_primitives/`` check shapes, own memory and deal out work. The arithmetic is in
``_simd/``, compiled once for each instruction set, and runs without the GIL.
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


include "_primitives/arrays.pxi"
include "_primitives/tasks.pxi"
include "_primitives/pairs.pxi"
include "_primitives/tiles.pxi"
include "_primitives/rows.pxi"
include "_primitives/solves.pxi"
