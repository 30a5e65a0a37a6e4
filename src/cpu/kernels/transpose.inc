/* Transposition, for changes of layout and for packing weights. It is bound by memory, so blocks
 * of four by four serve every instruction set. */

typedef float quad __attribute__((vector_size(16), aligned(1), may_alias));
typedef float loose_float __attribute__((aligned(1), may_alias));

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
typedef int quad_order __attribute__((vector_size(16)));
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (quad_order){__VA_ARGS__})
#endif

INLINE void transpose_quads(const loose_float *source, int64_t source_stride, int64_t fourth_row,
                            float *target, int64_t target_stride) {
    quad a = *(const quad *)source, b = *(const quad *)(source + source_stride);
    quad c = *(const quad *)(source + 2 * source_stride);
    quad d = *(const quad *)(source + fourth_row);
    quad ab_low = SHUFFLE(a, b, 0, 4, 1, 5), ab_high = SHUFFLE(a, b, 2, 6, 3, 7);
    quad cd_low = SHUFFLE(c, d, 0, 4, 1, 5), cd_high = SHUFFLE(c, d, 2, 6, 3, 7);
    *(quad *)target = SHUFFLE(ab_low, cd_low, 0, 1, 4, 5);
    *(quad *)(target + target_stride) = SHUFFLE(ab_low, cd_low, 2, 3, 6, 7);
    *(quad *)(target + 2 * target_stride) = SHUFFLE(ab_high, cd_high, 0, 1, 4, 5);
    *(quad *)(target + 3 * target_stride) = SHUFFLE(ab_high, cd_high, 2, 3, 6, 7);
}

/* Three planes to pixels, as every picture needs. Each store's fourth float is overwritten. */
INLINE void interleave_three(const loose_float *source, int64_t stride, float *target,
                             int64_t columns) {
    int64_t column = 0;
    for (; column + 4 < columns; column += 4)
        transpose_quads(source + column, stride, 2 * stride, target + 3 * column, 3);
    for (; column < columns; column++)
        for (int64_t row = 0; row < 3; row++)
            target[3 * column + row] = source[row * stride + column];
}

static void transpose(const void *source, int64_t source_stride, float *target,
                      int64_t target_stride, int64_t rows, int64_t columns) {
    enum { BAND = 16 }; /* rows at a time, so that whole cache lines of the target are written */
    const loose_float *from = source;
    if (rows == 3 && target_stride == 3) {
        interleave_three(from, source_stride, target, columns);
        return;
    }
    const int64_t quad_rows = rows / 4 * 4, quad_columns = columns / 4 * 4;
    for (int64_t band = 0; band < quad_rows; band += BAND)
        for (int64_t column = 0; column < quad_columns; column += 4)
            for (int64_t row = band; row < band + BAND && row < quad_rows; row += 4)
                transpose_quads(from + row * source_stride + column, source_stride,
                                3 * source_stride, target + column * target_stride + row,
                                target_stride);
    for (int64_t column = quad_columns; column < columns; column++)
        for (int64_t row = 0; row < quad_rows; row++)
            target[column * target_stride + row] = from[row * source_stride + column];
    for (int64_t row = quad_rows; row < rows; row++)
        for (int64_t column = 0; column < columns; column++)
            target[column * target_stride + row] = from[row * source_stride + column];
}
