/* What differs between machines and builds: the instruction sets, clocks and OpenMP. */
#include <time.h>

#include "kernels.h"

/* The kernel sets that this processor runs, best first; NULL past the last. */
static const kernel_set *supported_set(int rank) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && rank-- == 0) return &fsdr_avx512;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && rank-- == 0)
        return &fsdr_avx2;
#endif
    return rank == 0 ? &fsdr_baseline : NULL;
}

static double seconds(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}
#define wall_seconds() seconds(CLOCK_MONOTONIC)
#define thread_seconds() seconds(CLOCK_THREAD_CPUTIME_ID)

#ifdef _OPENMP
#include <omp.h>
static int thread_limit(void) {
    int asked = omp_get_max_threads(), allowed = omp_get_thread_limit();
    return asked < allowed ? asked : allowed;
}
#define place_count() (omp_get_proc_bind() == omp_proc_bind_false ? 0 : omp_get_num_places())
#define place_size omp_get_place_num_procs
#define place_cores omp_get_place_proc_ids
#else
#define thread_limit() 0
#define place_count() 0
#define place_size(place) 0
#define place_cores(place, numbers)
#endif

/* A forked child waits for ever on libgomp's threads, which it did not inherit. So the parent
   ends them just before it forks, and starts them again when needed. LLVM's runtime copes alone. */
#if defined(_OPENMP) && !defined(__clang__) && !defined(_WIN32)
#include <pthread.h>
static void end_threads(void) { omp_pause_resource_all(omp_pause_soft); }
#define survive_forks() pthread_atfork(end_threads, NULL, NULL)
#else
#define survive_forks()
#endif
