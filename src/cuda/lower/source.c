#include "cuda/lower/source.h"

#include <stdarg.h>
#include <string.h>

#define THREADS 128

/* cuda_fp16.h would take longer to compile than most kernels, and need the toolkit's headers. */
const char kn_cuda_header[] =
    "#define KERNEL(threads) extern \"C\" __global__ void __launch_bounds__(threads)\n"
    "#define UNROLL _Pragma(\"unroll\")\n"
    "#define ALIGNED(bytes) __align__(bytes)\n"
    "static __device__ __forceinline__ float widen(unsigned short bits) {\n"
    "    float value;\n"
    "    asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(value) : \"h\"(bits));\n"
    "    return value;\n"
    "}\n"
    "static __device__ __forceinline__ unsigned short narrow(float value) {\n"
    "    unsigned short bits;\n"
    "    asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(bits) : \"f\"(value));\n"
    "    return bits;\n"
    "}\n";

static const char prelude[] =
    "#include \"" KN_CUDA_HEADER_NAME "\"\n"
    "#define LANES UNROLL for (int v = 0; v < WIDTH; v++)\n"
    "#define PACK(type, bytes) struct ALIGNED(bytes) pack { type at[WIDTH]; } pack\n"
    "#define INFINITE __uint_as_float(0x7f800000u)\n"
    "#define LARGER(a, b) ((b) > (a) || (b) != (b) ? (b) : (a))\n"
    "#define SMALLER(a, b) ((b) < (a) || (b) != (b) ? (b) : (a))\n"
    "#define AT_MOST(x, high) ((x) > (high) ? (high) : (x))\n"
    "#define CLAMP(x, low, high) AT_MOST((x) < (low) ? (low) : (x), high)\n"
    "#define ADD_PRODUCT(sum, a, b) ((sum) = fmaf(a, b, sum))\n"
    "typedef unsigned long long u64;\n";

const char *kn_source_number_type(kiln_dtype dtype) {
    static const char *const names[] = {
        [KILN_FLOAT32] = "float",       [KILN_FLOAT16] = "float",
        [KILN_BOOL] = "unsigned char",  [KILN_UINT8] = "unsigned char",
        [KILN_INT8] = "signed char",    [KILN_UINT16] = "unsigned short",
        [KILN_INT16] = "short",         [KILN_INT32] = "int",
        [KILN_UINT32] = "unsigned int", [KILN_INT64] = "long long",
    };
    return (size_t)dtype < KN_COUNT_OF(names) ? names[dtype] : NULL;
}

static const char *stored_type(kiln_dtype dtype) {
    if (dtype != KILN_FLOAT16 && kn_source_number_type(dtype))
        return kn_source_number_type(dtype);
    size_t size = kiln_dtype_size(dtype);
    return size == 8 ? "u64" : size == 2 ? "unsigned short" : "unsigned char";
}

static const char *held_type(kiln_dtype dtype) {
    return dtype == KILN_FLOAT16 ? "float" : stored_type(dtype);
}

kn_code kn_source_float(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    kn_code code;
    (void)snprintf(code.text, sizeof code.text, "__uint_as_float(0x%08" PRIx32 "u)", bits);
    return code;
}

int kn_source_width(int64_t length, kiln_dtype stored) {
    int width = kiln_dtype_size(stored) == 2 ? 8 : 4;
    while (length % width != 0)
        width /= 2;
    return width;
}

void kn_source_keep(kn_source *source, kiln_status status) {
    if (source->status == KILN_OK)
        source->status = status;
}

static void append(kn_source *source, const char *format, va_list arguments) {
    char text[1024];
    int length = vsnprintf(text, sizeof text, format, arguments);
    if (length >= 0 && (size_t)length < sizeof text)
        kn_buffer_append(&source->body, text, (size_t)length);
    else
        kn_source_keep(source, kn_fail(KILN_ERROR_UNSUPPORTED, "a line of a kernel is too long"));
}

void kn_source_line(kn_source *source, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append(source, format, arguments);
    va_end(arguments);
    kn_buffer_append(&source->body, "\n", 1);
}

kn_code kn_source_size(kn_source *source, int64_t size) {
    kn_code code;
    if (source->is_general) {
        (void)snprintf(code.text, sizeof code.text, "(idx)n%zu", source->kernel.sizes.count);
        kn_source_keep(source,
                       KN_PUSH(&source->lowering->program->arena, &source->kernel.sizes, size));
    } else {
        (void)snprintf(code.text, sizeof code.text, "%" PRId64, size);
    }
    return code;
}

/* Whether the source spells out the position on an axis of this length. It may always be 0, where
 * that lets more shapes share the source. */
static bool is_spelt(const kn_source *source, int axis, int64_t length) {
    return length > 1 || source->is_general || (axis == 0 && source->is_single);
}

void kn_source_locate(kn_source *source, const char *variable, const kn_type *shape,
                      const kn_order *order, unsigned mask) {
    int outermost = 0;
    for (int i = shape->rank; i-- > 0;)
        if (mask >> order->axes[i] & 1 &&
            is_spelt(source, order->axes[i], shape->dims[order->axes[i]]))
            outermost = i;
    int64_t below = 1;
    for (int i = shape->rank; i-- > 0;) {
        int axis = order->axes[i], width = axis == source->own.lane_axis ? source->width : 1;
        int64_t steps = shape->dims[axis] / width;
        if (!(mask >> axis & 1))
            continue;
        if (!is_spelt(source, axis, shape->dims[axis])) {
            kn_source_line(source, "const idx c%d = 0;", axis);
            continue;
        }
        kn_buffer_printf(&source->body, "const idx c%d = %s", axis, variable);
        if (i < shape->rank - 1)
            kn_buffer_printf(&source->body, " / %s", kn_source_size(source, below).text);
        if (i != outermost)
            kn_buffer_printf(&source->body, " %% %s", kn_source_size(source, steps).text);
        kn_source_line(source, " * %d;", width);
        below *= steps;
    }
}

static void begin(kn_source *source, kn_cuda_lowering *lowering, const kn_type *shape,
                  const kn_order *order, int width, bool is_general) {
    int axis = kn_innermost_axis(shape, order);
    if (width == 0)
        width = axis < 0 ? 1 : kn_source_width(shape->dims[axis], shape->dtype);
    int64_t count = (int64_t)kn_type_count(shape) / width;
    *source = (kn_source){
        .lowering = lowering,
        .kernel = {.count = count,
                   .blocks = (unsigned)kn_ceil_div(count, THREADS),
                   .threads = THREADS},
        .width = width,
        .own = {'c', shape->rank, width > 1 ? axis : -1},
        .is_general = is_general,
        .is_single = shape->rank > 1 && shape->dims[0] == 1 && order->axes[0] == 0,
    };
    kn_source_line(source, "const uidx thread = (uidx)blockIdx.x * %d + threadIdx.x;", THREADS);
    kn_source_line(source, "if (thread >= (uidx)count) return;");
    kn_source_locate(source, "thread", shape, order, ~0u);
}

void kn_source_begin(kn_source *source, kn_cuda_lowering *lowering, const kn_type *shape,
                     const kn_order *order, int width) {
    begin(source, lowering, shape, order, width, false);
}

void kn_source_begin_general(kn_source *source, kn_cuda_lowering *lowering, const kn_type *shape,
                             const kn_order *order, int width) {
    begin(source, lowering, shape, order, width, true);
}

kiln_status kn_source_end(kn_source *source, kn_cuda_kernel *kernel) {
    for (size_t i = 0; i < source->kernel.sizes.count; i++)
        kn_buffer_printf(&source->parameters, ", long long n%zu", i);
    kn_source_keep(source, kn_buffer_status(&source->parameters));
    kn_source_keep(source, kn_buffer_status(&source->body));
    if (source->kernel.arguments.count + source->kernel.sizes.count > KN_CUDA_MOST_ARGUMENTS ||
        source->kernel.count / source->kernel.threads >= INT32_MAX)
        kn_source_keep(source, kn_fail(KILN_ERROR_UNSUPPORTED, "it is too large for one kernel"));
    *kernel = source->kernel;
    if (source->status == KILN_OK) {
        const char *index = source->lowering->has_long_indices ? "long long" : "int";
        kernel->source =
            kn_arena_printf(&source->lowering->program->arena,
                            "%s#define WIDTH %d\ntypedef %s idx;\ntypedef unsigned %s uidx;\n"
                            "KERNEL(%u) " KN_CUDA_KERNEL_NAME "(long long count%s) {\n%s}\n",
                            prelude, source->width, index, index, kernel->threads,
                            kn_buffer_text(&source->parameters), kn_buffer_text(&source->body));
        kn_source_keep(source, kernel->source ? KILN_OK : KILN_ERROR_MEMORY);
    }
    kn_buffer_free(&source->parameters);
    kn_buffer_free(&source->body);
    return source->status;
}

kiln_status kn_source_launch(kn_source *source, const kn_node *node, const char *name,
                             const char *kernel) {
    kn_cuda_launch launch = {KN_CUDA_KERNEL, node};
    KN_TRY(kn_source_end(source, &launch.kernel));
    return kn_cuda_add_launch(source->lowering, name, kernel, &launch);
}

/* No launch writes what it reads through another pointer, so each can be restricted. */
int kn_source_pointer(kn_source *source, const kn_view *view, bool is_written) {
    int number = (int)source->kernel.arguments.count;
    kn_source_keep(source, KN_PUSH(&source->lowering->program->arena, &source->kernel.arguments,
                                   kn_view_place(view)));
    kn_buffer_printf(&source->parameters, ", %s%s *__restrict__ p%d", is_written ? "" : "const ",
                     stored_type(view->type.dtype), number);
    return number;
}

int kn_source_let(kn_source *source, kiln_dtype dtype, const char *format, ...) {
    int number = source->temporaries++;
    kn_buffer_printf(&source->body, "%s t%d[WIDTH]; LANES t%d[v] = (%s)(", held_type(dtype), number,
                     number, held_type(dtype));
    va_list arguments;
    va_start(arguments, format);
    append(source, format, arguments);
    va_end(arguments);
    kn_source_line(source, ");");
    return number;
}

typedef struct access {
    char offset[KN_MAX_RANK * 32];
    kn_code lane_stride;
    int bytes; /* the alignment of all lanes as one vector; 0 if they are not one */
} access;

static access access_of(kn_source *source, const kn_view *view, kn_at at) {
    int64_t size = (int64_t)kiln_dtype_size(view->type.dtype), lane_stride = 0;
    access result = {"0", {"0"}, (int)KN_MIN(size * source->width, KN_CUDA_VECTOR_BYTES)};
    bool is_aligned = view->offset * size % result.bytes == 0;
    for (int i = 0; i < view->type.rank; i++) {
        int axis = i + at.rank - view->type.rank;
        bool is_long = view->type.dims[i] > 1;
        /* An axis that broadcasts must not move, and the batch's can only if it is longer than 1.
         */
        int64_t stride = is_long || (axis == 0 && source->is_single) ? view->strides[i] : 0;
        if (stride == 0 && !source->is_general)
            continue;
        size_t length = strlen(result.offset);
        (void)snprintf(result.offset + length, sizeof result.offset - length, " + %c%d * %s",
                       at.letter, axis, kn_source_size(source, stride).text);
        if (axis == at.lane_axis)
            lane_stride = stride;
        else if (is_long)
            is_aligned = is_aligned && stride * size % result.bytes == 0;
    }
    if (!is_aligned || lane_stride != 1 || source->width == 1)
        result.bytes = 0;
    if (!result.bytes && source->width > 1)
        result.lane_stride = kn_source_size(source, lane_stride);
    return result;
}

int kn_source_reload(kn_source *source, int pointer, const kn_view *view, kn_at at) {
    access from = access_of(source, view, at);
    kiln_dtype dtype = view->type.dtype;
    const char *convert = dtype == KILN_FLOAT16 ? "widen" : "";
    if (!from.bytes)
        return kn_source_let(source, dtype, "%s(p%d[%s + v * %s])", convert, pointer, from.offset,
                             from.lane_stride.text);
    int number = source->temporaries++;
    kn_source_line(source,
                   "%s t%d[WIDTH]; { PACK(%s, %d) = *(const struct pack *)(p%d + (%s)); "
                   "LANES t%d[v] = %s(pack.at[v]); }",
                   held_type(dtype), number, stored_type(dtype), from.bytes, pointer, from.offset,
                   number, convert);
    return number;
}

int kn_source_load(kn_source *source, const kn_view *view, kn_at at) {
    return kn_source_reload(source, kn_source_pointer(source, view, false), view, at);
}

void kn_source_store(kn_source *source, int pointer, const kn_view *view, kn_at at, int temporary) {
    access to = access_of(source, view, at);
    const char *convert = view->type.dtype == KILN_FLOAT16 ? "narrow" : "";
    if (to.bytes)
        kn_source_line(source,
                       "{ PACK(%s, %d); LANES pack.at[v] = %s(t%d[v]); "
                       "*(struct pack *)(p%d + (%s)) = pack; }",
                       stored_type(view->type.dtype), to.bytes, convert, temporary, pointer,
                       to.offset);
    else
        kn_source_line(source, "LANES p%d[%s + v * %s] = %s(t%d[v]);", pointer, to.offset,
                       to.lane_stride.text, convert, temporary);
}
