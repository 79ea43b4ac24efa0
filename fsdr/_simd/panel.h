/* Panels, and the one matrix product on which every primitive rests.

   A panel is a sequence of lines, each VECTORS vectors long. PANEL rows of a matrix are packed
   into it sideways, one to a lane. The other operand is read where it lies, a number at a time. */
#include "kernels.h"
#include "vector.h"

#define PANEL (LANES * VECTORS)
#define GROUP 8 /* lines of a product that stay in registers together; six if they are whole */
#define EACH_VECTOR(v) UNROLLED for (int v = 0; v < VECTORS; v++)

typedef struct __attribute__((may_alias)) {
    vec part[VECTORS];
} line;

static const line zeros;

INLINE ptrdiff_t least(ptrdiff_t a, ptrdiff_t b) { return a < b ? a : b; }
INLINE double *row_of(matrix m, ptrdiff_t i) { return m.data + i * m.stride; }
INLINE int vectors_for(ptrdiff_t lanes) { return (least(PANEL, lanes) + LANES - 1) / LANES; }
INLINE double *lanes_of(line *l) { return (double *)l; }

/* Take lines from the front of the scratch. */
INLINE line *take(double **scratch, ptrdiff_t count) {
    line *lines = (line *)*scratch;
    *scratch += count * PANEL;
    return lines;
}

/* The first `count` numbers, or PANEL if there are more, times `scale`; the rest are zero. */
INLINE void load_line(line *to, const double *from, double scale, ptrdiff_t count) {
    EACH_VECTOR(v) {
        if (count > v * LANES)
            to->part[v] = scale * load_first(from + v * LANES, count - v * LANES);
        else
            to->part[v] = splat(0);
    }
}

INLINE void store_line(double *to, const line *from, ptrdiff_t count) {
    EACH_VECTOR(v)
        if (count > v * LANES) store_first(to + v * LANES, from->part[v], count - v * LANES);
}

/* Some weighted rows of m, from column c, as lines. Vectors past the last column are left alone. */
INLINE void load_lines(line *to, matrix m, const double *weights, ptrdiff_t first, ptrdiff_t count,
                       ptrdiff_t c) {
    const int whole = least(PANEL, m.columns - c) / LANES, rest = (m.columns - c) % LANES;
    for (ptrdiff_t i = first; i < first + count; i++, to++) {
        const double *from = row_of(m, i) + c, weight = weights ? weights[i] : 1;
        EACH_VECTOR(v) if (v <= whole) fetch_ahead(from + v * LANES, TILE * m.stride);
        EACH_VECTOR(v) if (v < whole) to->part[v] = weight * load(from + v * LANES);
        if (whole < VECTORS && rest)
            to->part[whole] = weight * load_first(from + whole * LANES, rest);
    }
}

/* Lay the PANEL rows from `first` sideways, times `scale`. Lanes past the last row are zero. */
static TARGET void pack(matrix m, ptrdiff_t first, double scale, line *panel) {
    ptrdiff_t count = least(PANEL, m.rows - first);
    if (count < PANEL) memset(panel, 0, m.columns * sizeof(line));
    for (ptrdiff_t i = 0; i < count; i++)
        for (ptrdiff_t k = 0; k < m.columns; k++)
            lanes_of(panel + k)[i] = scale * row_of(m, first + i)[k];
}

static TARGET void unpack(line *panel, matrix m, ptrdiff_t first) {
    for (ptrdiff_t i = 0; i < least(PANEL, m.rows - first); i++)
        for (ptrdiff_t k = 0; k < m.columns; k++) row_of(m, first + i)[k] = lanes_of(panel + k)[i];
}

/* out[j] = start[j * start_step] + the sum over k < depth of
            panel[k] * numbers[j * j_step + k * k_step],
   for j < count, on the vectors of each line from `low` up to `high`. */
typedef struct {
    const line *panel, *start;
    const double *numbers;
    line *out;
    ptrdiff_t count, depth, start_step, j_step, k_step;
    int low, high;
} product;

/* `width` and `height` are constants wherever this is inlined, so the sums live in registers. */
INLINE void multiply_group(const product *p, ptrdiff_t first, int width, int height) {
    vec sums[GROUP][VECTORS];
    const ptrdiff_t low = p->low, j_step = p->j_step, k_step = p->k_step;
    UNROLLED for (int j = 0; j < height; j++)
        UNROLLED for (int v = 0; v < width; v++)
            sums[j][v] = p->start[(first + j) * p->start_step].part[low + v];
    const double *numbers = p->numbers + first * j_step;
    for (const line *l = p->panel, *end = l + p->depth; l < end; l++, numbers += k_step)
        UNROLLED for (int j = 0; j < height; j++)
            UNROLLED for (int v = 0; v < width; v++)
                sums[j][v] += l->part[low + v] * numbers[j * j_step];
    line *out = p->out + first;
    UNROLLED for (int j = 0; j < height; j++)
        UNROLLED for (int v = 0; v < width; v++) out[j].part[low + v] = sums[j][v];
}

INLINE void multiply_width(const product *p, int width) {
    const int most = width == VECTORS ? 6 : GROUP;
    for (ptrdiff_t j = 0, height; j < p->count; j += height) {
        /* The last two groups share what is left, since a short one would wait on its own sums. */
        ptrdiff_t rest = p->count - j;
        height = rest > most ? least(most, (rest + 1) / 2) : rest;
        switch (height) {
        case 1: multiply_group(p, j, width, 1); break;
        case 2: multiply_group(p, j, width, 2); break;
        case 3: multiply_group(p, j, width, 3); break;
        case 4: multiply_group(p, j, width, 4); break;
        case 5: multiply_group(p, j, width, 5); break;
        case 6: multiply_group(p, j, width, 6); break;
        case 7: multiply_group(p, j, width, most - 1); break;
        default: multiply_group(p, j, width, most);
        }
    }
}

static TARGET __attribute__((noinline)) void multiply(product p) {
    switch (p.high - p.low) {
    case 1: multiply_width(&p, 1); break;
#if VECTORS == 4
    case 2: multiply_width(&p, 2); break;
    case 3: multiply_width(&p, 3); break;
#endif
    default: multiply_width(&p, VECTORS);
    }
}

/* The product that sets out[j] to *start + each packed row's dot with row `first + j` of m. */
INLINE product row_dots(const line *panel, matrix m, ptrdiff_t first, ptrdiff_t count,
                        const line *start, line *out) {
    return (product){.panel = panel, .depth = m.columns, .count = count, .high = VECTORS,
                     .numbers = row_of(m, first), .j_step = m.stride, .k_step = 1,
                     .start = start, .out = out};
}

/* The product that adds tile[i] * m[first + i][j] to sums[j], over i < count. */
INLINE product row_combination(const line *tile, matrix m, ptrdiff_t first, ptrdiff_t count,
                               line *sums) {
    return (product){.panel = tile, .depth = count, .count = m.columns, .high = VECTORS,
                     .numbers = row_of(m, first), .j_step = 1, .k_step = m.stride,
                     .start = sums, .start_step = 1, .out = sums};
}
