/* Writing a kernel's source.
 *
 * A thread works on `width` neighbouring elements at once, its lanes. Every intermediate result is
 * an array with an element for each lane, named t0, t1 and so on, and LANES loops over them with
 * `v`. Positions are variables with one letter and an axis for a name; c0, c1... are the thread's
 * own. A failure is remembered, so the only check is at the end. */
#ifndef KN_CUDA_LOWER_SOURCE_H
#define KN_CUDA_LOWER_SOURCE_H

#include <inttypes.h>

#include "base/buffer.h"
#include "cuda/lower/lowering.h"

/* A position. An operand of a lower rank lines up with its last axes, as in broadcasting. */
typedef struct kn_at {
    char letter;
    int rank;
    int lane_axis; /* the lanes go along it; -1 if they all have the same position */
} kn_at;

typedef struct kn_written {
    const kn_value *value;
    int temporary;
} kn_written;

typedef struct kn_source {
    kn_cuda_lowering *lowering;
    kn_cuda_kernel kernel;
    kn_buffer parameters, body;
    int width, temporaries;
    kn_at own;
    bool is_general; /* sizes are arguments, and not part of the source */
    bool is_single;  /* axis 0 has length 1, and is written as if it were longer */
    KN_VECTOR(kn_written) written;
    size_t first_written; /* of those that belong to the expression at hand */
    kiln_status status;
} kn_source;

/* A fragment of source, returned by value. */
typedef struct kn_code {
    char text[48];
} kn_code;

/* NULL for a type that kernels can move but not compute with. */
const char *kn_source_number_type(kiln_dtype dtype);
/* Exact, and the same in every locale. */
kn_code kn_source_float(float value);
/* The widest number of lanes that divides `length`, for elements of this type. */
int kn_source_width(int64_t length, kiln_dtype stored);

void kn_source_line(kn_source *source, const char *format, ...) KN_PRINTF(2);
void kn_source_keep(kn_source *source, kiln_status status);

/* Starts a kernel with a thread for each `width` elements of `shape`, taken in `order`, and the
 * lanes on the innermost axis. A width of 0 asks for the widest. */
void kn_source_begin(kn_source *source, kn_cuda_lowering *lowering, const kn_type *shape,
                     const kn_order *order, int width);
/* The same for a kernel that one source serves at every size: where speed gains little from knowing
 * them, that saves compiling it for each layer. */
void kn_source_begin_general(kn_source *source, kn_cuda_lowering *lowering, const kn_type *shape,
                             const kn_order *order, int width);
/* A length or a stride: a number or, in a general kernel, a new argument. */
kn_code kn_source_size(kn_source *source, int64_t size);
/* Declares the thread's position on the axes in `mask`, from the number in `variable`. */
void kn_source_locate(kn_source *source, const char *variable, const kn_type *shape,
                      const kn_order *order, unsigned mask);
/* Gives the kernel, and frees the rest. */
kiln_status kn_source_end(kn_source *source, kn_cuda_kernel *kernel);
/* The same, and adds it as a launch. */
kiln_status kn_source_launch(kn_source *source, const kn_node *node, const char *name,
                             const char *kernel);

/* Adds a parameter that points at the view, and gives the number in its name, p0, p1... */
int kn_source_pointer(kn_source *source, const kn_view *view, bool is_written);
/* These three give a temporary's number. The format is an expression for lane `v`. */
int kn_source_let(kn_source *source, kiln_dtype dtype, const char *format, ...) KN_PRINTF(3);
int kn_source_load(kn_source *source, const kn_view *view, kn_at at);
/* Loads through a pointer that the kernel also writes through. */
int kn_source_reload(kn_source *source, int pointer, const kn_view *view, kn_at at);
void kn_source_store(kn_source *source, int pointer, const kn_view *view, kn_at at, int temporary);

/* Expressions; these are in elementwise.c. */

/* An available value, worked out here if it is pending. It never adds a launch. */
int kn_source_value(kn_source *source, const kn_value *value, kn_at at);
/* Adds a launch that computes or copies a value into `view`, to whose shape it broadcasts. */
kiln_status kn_cuda_store_value(kn_cuda_lowering *lowering, const kn_value *value,
                                const kn_view *view);
/* Puts a pending value in memory, unless it is cheap enough to work out at every use. */
kiln_status kn_cuda_settle(kn_cuda_lowering *lowering, const kn_value *value);

/* The elementwise nodes that follow a value, which its own kernel can apply before it stores. */
typedef struct kn_epilogue {
    const kn_value *first, *last;
    kn_view view; /* of `last` */
} kn_epilogue;

/* Claims as many as it can, and makes room for the result. */
kiln_status kn_cuda_take_epilogue(kn_cuda_lowering *lowering, const kn_value *value,
                                  const kn_order *order, bool is_narrow, kn_epilogue *epilogue);
/* Applies them to `temporary`, which holds `first` at the thread's own position, and stores. */
void kn_source_epilogue(kn_source *source, const kn_epilogue *epilogue, int temporary);

/* Windows; these are in window.c. */

/* Opens a loop over the taps for the thread's own position. Within it, k2, k3... are the tap on the
 * spatial axes, `inside` says whether it falls on the input, and the position that is returned is
 * the nearest that does. Its first two axes are left for the caller to declare. */
kn_at kn_source_begin_taps(kn_source *source, const kn_window *window, int rank,
                           bool is_transposed);
void kn_source_end_taps(kn_source *source, int rank);
/* Whether its positions cannot overflow a kernel's indices. */
bool kn_window_fits_kernels(const kn_window *window);
/* The lanes of a window's kernel go along the channels. */
static inline int kn_window_width(const kn_view *result) {
    return kn_source_width(result->type.dims[1], result->type.dtype);
}

#endif
