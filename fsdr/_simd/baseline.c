/* Two lanes, which every 64-bit processor has: SSE2 on x86, NEON on ARM. */
#define KERNEL_SET fsdr_baseline
#define NAME "baseline"
#define TARGET
#define LANES 2
#define VECTORS 2
#include "loops.h"
