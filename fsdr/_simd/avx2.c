#ifdef __x86_64__
#define KERNEL_SET fsdr_avx2
#define NAME "avx2"
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 4
#define VECTORS 2 /* 12 sums in 16 registers */
#include "loops.h"
#endif
