#ifdef __x86_64__
#define KERNEL_SET fsdr_avx512
#define NAME "avx512"
#define TARGET __attribute__((target("avx512f,fma")))
#define LANES 8
#define VECTORS 4 /* 24 sums in 32 registers */
#include "loops.h"
#endif
