/* A vector of LANES doubles, in GCC's and Clang's portable notation, with exp2, log and waves.
   The polynomials interpolate at Chebyshev nodes; each is within 1e-14 of its function. */
#include <math.h>
#include <stdint.h>
#include <string.h>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#define INLINE static inline __attribute__((always_inline)) TARGET
#ifdef __clang__ /* it would apply GCC's pragma before inlining makes the counts constant */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

typedef double vec __attribute__((vector_size(8 * LANES), may_alias));
typedef uint64_t bits __attribute__((vector_size(8 * LANES)));

/* Adding this rounds a number to an integer, and leaves that integer in the low bits. */
#define ROUNDER 0x1.8p52
/* Gaussians level off here, so that they and their squares never become slow subnormals. */
#define LEAST_EXPONENT -500.0

INLINE vec splat(double x) { return x - (vec){0}; }

INLINE vec load(const double *from) {
    vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

/* The processor does not foresee a walk that takes a little of each row in turn. */
INLINE void fetch_ahead(const double *from, ptrdiff_t distance) {
    __builtin_prefetch((const void *)((uintptr_t)from + distance * sizeof(double)), 0, 2);
}

/* The first `count` lanes, or all if there are fewer; the rest are zero. */
INLINE vec load_first(const double *from, ptrdiff_t count) {
    if (count >= LANES) return load(from);
#if LANES == 8
    return _mm512_maskz_loadu_pd((1 << count) - 1, from);
#elif LANES == 4
    return _mm256_maskload_pd(from, (__m256i)((bits){0, 1, 2, 3} - count));
#else
    return (vec){from[0], 0};
#endif
}

INLINE void store_first(double *to, vec x, ptrdiff_t count) {
    if (count >= LANES) {
        memcpy(to, &x, sizeof x);
        return;
    }
#if LANES == 8
    _mm512_mask_storeu_pd(to, (1 << count) - 1, x);
#else
    UNROLLED for (int lane = 0; lane < LANES - 1; lane++)
        if (lane < count) to[lane] = x[lane];
#endif
}

INLINE double sum_lanes(vec x) {
#if LANES == 8
    return _mm512_reduce_add_pd(x);
#elif LANES == 4
    return (x[0] + x[2]) + (x[1] + x[3]);
#else
    return x[0] + x[1];
#endif
}

/* Lane i is the sum of the lanes of x[i], at a fraction of the cost of summing each alone. */
INLINE vec sum_each(const vec *x) {
#if LANES == 8
#define FOLDED(a, b) (_mm512_shuffle_f64x2(a, b, 0x88) + _mm512_shuffle_f64x2(a, b, 0xdd))
    vec pairs[4];
    UNROLLED for (int i = 0; i < 4; i++)
        pairs[i] = _mm512_unpacklo_pd(x[2 * i], x[2 * i + 1]) +
                   _mm512_unpackhi_pd(x[2 * i], x[2 * i + 1]);
    vec low = FOLDED(pairs[0], pairs[1]), high = FOLDED(pairs[2], pairs[3]);
    return FOLDED(low, high);
#elif LANES == 4
    vec low = _mm256_hadd_pd(x[0], x[1]), high = _mm256_hadd_pd(x[2], x[3]);
    return _mm256_permute2f128_pd(low, high, 0x20) + _mm256_permute2f128_pd(low, high, 0x31);
#else
    return (vec){x[0][0] + x[0][1], x[1][0] + x[1][1]};
#endif
}

INLINE vec where(bits condition, vec x, vec otherwise) {
    return (vec)((condition & (bits)x) | (~condition & (bits)otherwise));
}

/* A NaN in x is kept. */
INLINE vec at_least(vec x, vec least) {
#if LANES == 8
    return _mm512_max_pd(least, x);
#elif LANES == 4
    return _mm256_max_pd(least, x);
#elif defined(__x86_64__)
    return _mm_max_pd(least, x);
#else
    return where((bits)(x < least), least, x);
#endif
}

INLINE vec polynomial(vec x, const double *coefficients, int count) {
    vec sum = splat(coefficients[count - 1]);
    UNROLLED for (int k = count - 2; k >= 0; k--) sum = sum * x + coefficients[k];
    return sum;
}

/* 2^x for x below 1,000. */
INLINE vec exp2_vec(vec x) {
    x = at_least(x, splat(LEAST_EXPONENT));
#if LANES == 8
    /* One instruction looks up 2^(k/16), which halves the polynomial: it spans only +-1/32. */
    static const double sixteenths[] = {
        1.0, 1.0442737824274138, 1.0905077326652577, 1.1387886347566916,
        1.189207115002721, 1.241857812073484, 1.2968395546510096, 1.3542555469368927,
        1.4142135623730951, 1.4768261459394993, 1.5422108254079407, 1.6104903319492543,
        1.681792830507429, 1.7562521603732995, 1.8340080864093424, 1.9152065613971474};
    static const double power[] = {
        1.0, 0.6931471805599453, 0.24022650691319414,
        0.05550410866027587, 0.009618317140580765, 0.0013333744338239965};
    vec shifted = x + ROUNDER / 16, nearest = shifted - ROUNDER / 16;
    vec step = _mm512_permutex2var_pd(load(sixteenths), (__m512i)shifted, load(sixteenths + 8));
    return _mm512_scalef_pd(step * polynomial(x - nearest, power, LENGTH(power)), nearest);
#else
    static const double power[] = {
        1.0, 0.69314718055995, 0.24022650695910097, 0.05550410866444772, 0.009618129107606888,
        0.0013333558230164974, 0.0001540353044173605, 1.5252657260200837e-05,
        1.321544258792169e-06, 1.0208690299958306e-07, 7.072585949269224e-09};
    vec shifted = x + ROUNDER, nearest = shifted - ROUNDER;
    return (vec)((bits)polynomial(x - nearest, power, LENGTH(power)) + ((bits)shifted << 52));
#endif
}

/* The logarithm of a positive x = 2^e m, where m is within a factor sqrt(2) of 1. */
INLINE vec log_vec(vec x) {
    static const double atanh_series[] = {2.0,      2.0 / 3,  2.0 / 5,  2.0 / 7,  2.0 / 9,
                                          2.0 / 11, 2.0 / 13, 2.0 / 15, 2.0 / 17, 2.0 / 19};
    const uint64_t root_half = 0x3fe6a09e667f3bcd, one = 0x3ff0000000000000;
    bits shifted = (bits)x + (one - root_half);
    vec e = (vec)(shifted >> 52 | (bits)splat(0x1p52)) - (0x1p52 + 1023);
    vec m = (vec)((shifted << 12 >> 12) + root_half), s = (m - 1) / (m + 1);
    return e * M_LN2 + s * polynomial(s * s, atanh_series, LENGTH(atanh_series));
}

INLINE vec sqrt_vec(vec x) {
#if LANES == 8
    return _mm512_sqrt_pd(x);
#else
    UNROLLED for (int lane = 0; lane < LANES; lane++) x[lane] = sqrt(x[lane]);
    return x;
#endif
}

/* The cosine and sine of pi x. Each whole unit of x flips both signs. */
INLINE void cos_sin_pi(vec x, vec *cosine, vec *sine) {
    static const double even[] = {
        0.9999999999999981, -4.934802200543686, 4.058712126333295, -1.3352627661817635,
        0.23533058831317874, -0.025806531975921563, 0.001927870052698134, -0.00010041646422054};
    static const double odd[] = {
        3.1415926535897927, -5.1677127800497855, 2.5501640398618677, -0.599264528825224,
        0.08214587881631043, -0.0073703643265304155, 0.0004659870158043379, -2.113362735205309e-05};
    vec shifted = x + ROUNDER, rest = x - (shifted - ROUNDER), square = rest * rest;
    bits sign = (bits)shifted << 63;
    *cosine = (vec)((bits)polynomial(square, even, LENGTH(even)) ^ sign);
    *sine = (vec)((bits)(rest * polynomial(square, odd, LENGTH(odd))) ^ sign);
}
