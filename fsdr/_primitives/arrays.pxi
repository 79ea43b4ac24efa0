# Views of the caller's arrays, and scratch memory.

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
