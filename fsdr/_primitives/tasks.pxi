# Run tasks on OpenMP threads.

# Waking a thread costs about as much as this many multiply-adds.
cdef double WORK_PER_THREAD = 3e5
# On a busy machine OpenMP waits milliseconds for a thread that has no core. When a call took longer
# than one thread would have, the process stays serial for this many times what it lost.
cdef double PATIENCE = 10
cdef double serial_until = 0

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
