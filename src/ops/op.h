/* Operators. Each means what the newest ONNX opset says, and is defined once: a line in list.inc
 * and a descriptor beside its type rule and reference kernel. */
#ifndef KN_OPS_OP_H
#define KN_OPS_OP_H

#include "ops/attrs.h"
#include "tensor/tensor.h"

typedef enum kn_op_code {
#define KN_OP(constant, descriptor) KN_OP_##constant,
#include "ops/list.inc"
#undef KN_OP
    KN_OP_COUNT
} kn_op_code;

/* A short list of integers, some of which may be dynamic dimensions, as a Shape gives. */
typedef struct kn_sizes {
    int count;
    unsigned dynamic; /* a bit for each element that is a symbol or KN_DIM_UNKNOWN */
    int64_t at[KN_MAX_RANK];
} kn_sizes;

/* An operator's view of one input or output. */
typedef struct kn_operand {
    kn_type type; /* the element type is KILN_DTYPE_NONE for an optional input that is left out */
    /* A kernel always has it. A type rule has it only for inputs whose value is already known. An
     * input's need not be aligned. */
    void *data;
    /* For a type rule: what is known of an integer list without `data`. Read it by kn_read_sizes.
     */
    const kn_sizes *sizes;
} kn_operand;

/* One use of an operator. */
typedef struct kn_call {
    const struct kn_op *op;
    const kn_attrs *attrs;
    const kn_operand *inputs;
    kn_operand *outputs; /* kn_op_output_count of them */
    int input_count;
    const kn_symbols *symbols; /* names dimensions in messages; may be NULL */
} kn_call;

#define KN_VARIADIC INT32_MAX

typedef struct kn_op {
    kn_op_code code;
    const char *name; /* ONNX's */
    int min_inputs, max_inputs, output_count;
    /* In place of `output_count`, where the attributes decide: from 1 to KN_MAX_OUTPUTS. */
    int (*count_outputs)(const kn_attrs *attrs);
    const kn_attr *attrs; /* NULL if there are none */
    kn_attrs defaults;
    /* Checks everything that the kernel relies on, and sets the outputs' types. With static types
     * and the values of all inputs, the outputs' types come out static. */
    kiln_status (*infer)(const kn_call *call);
    /* The plain kernel, and the oracle for all others: it favours clarity, sums in double precision
     * and allocates nothing, except for a few that need working memory, such as Resize and LSTM.
     * Short of that, it fails only for bad values, such as an index out of range. */
    kiln_status (*reference)(const kn_call *call);
    /* Floating-point operations for static types, a multiply-add counting as two. NULL for
     * operators that spend their time on moving data. */
    double (*flops)(const kn_call *call);
    /* The output holds the first input's bytes unchanged, so the two may share memory. */
    bool is_view;
    /* The output depends on the inputs' types alone; the kernel reads no data. */
    bool reads_types_only;
} kn_op;

#define KN_OP(constant, descriptor) extern const kn_op kn_op_##descriptor;
#include "ops/list.inc"
#undef KN_OP

/* By ONNX's name; NULL if there is none. It does not find If, While or Call, which have bodies in
 * place of a kernel. */
const kn_op *kn_op_find(const char *name);
const kn_attr *kn_op_find_attr(const kn_op *op, const char *name);

/* For a message about a node: KN_TRY_IN(call, KN_NODE_FORMAT, name, op->name). */
#define KN_NODE_FORMAT "node '%s' (%s)"

static inline kn_attrs kn_op_defaults(const kn_op *op) {
    return op->defaults;
}

/* NULL `attrs` are the defaults. */
static inline int kn_op_output_count(const kn_op *op, const kn_attrs *attrs) {
    return op->count_outputs ? op->count_outputs(attrs ? attrs : &op->defaults) : op->output_count;
}

static inline int kn_call_output_count(const kn_call *call) {
    return kn_op_output_count(call->op, call->attrs);
}

static inline bool kn_call_has(const kn_call *call, int input) {
    return input < call->input_count && call->inputs[input].type.dtype != KILN_DTYPE_NONE;
}

/* Checks the number of inputs, applies the type rule and checks the results' sizes. */
kiln_status kn_call_infer(const kn_call *call);

/* Runs the reference kernel, unless there is no element to compute. */
kiln_status kn_call_reference(const kn_call *call);

/* Applies the reference kernel to tensors, where NULL leaves an optional input out, and gives new
 * tensors. */
kiln_status kn_op_evaluate(const kn_op *op, const kn_attrs *attrs, kiln_tensor *const *inputs,
                           int input_count, kiln_tensor **outputs);

#endif
