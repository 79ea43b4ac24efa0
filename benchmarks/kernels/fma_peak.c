/* Prints the multiply-adds a second that one core sustains, at its widest vectors. */
#include <stdio.h>
#include <time.h>

#ifdef __AVX512F__
#define LANES 8
#elif defined(__AVX__)
#define LANES 4
#else
#define LANES 2
#endif
#define CHAINS 12 /* independent sums, enough to hide the instruction's latency */
#define STEPS 1000000

typedef double vec __attribute__((vector_size(8 * LANES)));
volatile vec source, sink;

int main(void) {
    double best = 0;
    for (int repeat = 0; repeat < 100; repeat++) {
        vec sums[CHAINS], factor = source, term = source;
        for (int k = 0; k < CHAINS; k++) sums[k] = source;
        clock_t start = clock();
        for (int step = 0; step < STEPS; step++)
            for (int k = 0; k < CHAINS; k++) sums[k] = sums[k] * factor + term;
        for (int k = 0; k < CHAINS; k++) sink = sums[k];
        double rate = (double)STEPS * CHAINS * LANES * CLOCKS_PER_SEC / (clock() - start);
        if (rate > best) best = rate;
    }
    printf("%g\n", best);
}
