/* Convolutions through cuDNN's graph API. The fused graph is convolution, residual, bias, ReLU, in
 * that order and with the bias in the data's own type: the pattern of its precompiled engines. */
#include "cuda/run/library.h"

#define MOST_PROPOSALS 128
/* Tensors are known by number: the operands, then those between the operations. */
#define UID(operand) ((operand) + 1)

typedef cudnnBackendDescriptor_t descriptor;

/* Makes descriptors without a check after each. After a failure every call does nothing. */
typedef struct builder {
    kn_gpu *gpu;
    kn_arena *arena;
    kiln_status status;
} builder;

typedef struct owned {
    const kn_cuda_api *api;
    descriptor handle;
} owned;

static void destroy(void *object) {
    const owned *self = object;
    (void)self->api->cudnnBackendDestroyDescriptor(self->handle);
}

static descriptor create(builder *b, cudnnBackendDescriptorType_t type) {
    if (b->status != KILN_OK)
        return NULL;
    owned *made = kn_arena_copy(b->arena, &(owned){&b->gpu->api}, sizeof *made);
    b->status = made ? KN_CUDNN(b->gpu, cudnnBackendCreateDescriptor, type, &made->handle)
                     : KILN_ERROR_MEMORY;
    if (b->status == KILN_OK)
        b->status = kn_arena_defer(b->arena, destroy, made);
    return made && b->status == KILN_OK ? made->handle : NULL;
}

static void check(builder *b, cudnnStatus_t result, const char *call) {
    b->status = kn_cudnn_status(&b->gpu->api, result, call);
}

#define SET(b, target, attribute, type, count, values)                                             \
    ((b)->status == KILN_OK                                                                        \
         ? check(b,                                                                                \
                 (b)->gpu->api.cudnnBackendSetAttribute(target, CUDNN_ATTR_##attribute,            \
                                                        CUDNN_TYPE_##type, count, values),         \
                 "setting CUDNN_ATTR_" #attribute)                                                 \
         : (void)0)
#define GET(b, source, attribute, type, most, count, values)                                       \
    ((b)->status == KILN_OK                                                                        \
         ? check(b,                                                                                \
                 (b)->gpu->api.cudnnBackendGetAttribute(source, CUDNN_ATTR_##attribute,            \
                                                        CUDNN_TYPE_##type, most, count, values),   \
                 "getting CUDNN_ATTR_" #attribute)                                                 \
         : (void)0)
#define LINK(b, target, attribute, other) SET(b, target, attribute, BACKEND_DESCRIPTOR, 1, &(other))

static descriptor finalize(builder *b, descriptor target, const char *what) {
    if (b->status == KILN_OK)
        check(b, b->gpu->api.cudnnBackendFinalize(target), what);
    return target;
}

static const cudnnDataType_t arithmetic = CUDNN_DATA_FLOAT;
static const float one = 1, zero = 0;

typedef struct shape {
    int64_t rank, dims[2 + KN_WINDOW_AXES];
    int64_t pixel_stride;
} shape;

static const kn_window_axis *axes_of(const kn_cuda_conv *conv) {
    return conv->window.axes + KN_WINDOW_AXES - conv->axes;
}

static shape shape_of(const kn_cuda_layer *layer, int operand) {
    const kn_cuda_conv *conv = &layer->conv;
    shape result = {2 + conv->axes, {conv->batch, conv->outputs}, layer->y_stride};
    if (operand == KN_CUDA_X)
        result = (shape){result.rank, {conv->batch, conv->inputs}, conv->inputs};
    else if (operand == KN_CUDA_BIAS)
        result = (shape){result.rank, {1, conv->outputs}, conv->outputs};
    else if (operand == KN_CUDA_WEIGHTS) /* cuDNN tells the groups from this shape */
        result = (shape){
            result.rank, {conv->outputs, conv->inputs / conv->groups}, conv->inputs / conv->groups};
    else if (operand >= KN_CUDA_OPERANDS)
        result.pixel_stride = conv->outputs;
    for (int i = 0; i < conv->axes; i++) {
        const kn_window_axis *axis = &axes_of(conv)[i];
        result.dims[2 + i] = operand == KN_CUDA_X         ? axis->input
                             : operand == KN_CUDA_WEIGHTS ? axis->kernel
                             : operand == KN_CUDA_BIAS    ? 1
                                                          : axis->output;
    }
    return result;
}

static descriptor make_tensor(builder *b, const kn_cuda_layer *layer, int operand) {
    shape own = shape_of(layer, operand);
    int64_t strides[2 + KN_WINDOW_AXES] = {own.pixel_stride, 1};
    for (int64_t i = own.rank; i-- > 2; strides[0] *= own.dims[i])
        strides[i] = strides[0];
    const bool is_virtual = operand >= KN_CUDA_OPERANDS;
    const cudnnDataType_t type = layer->is_half && !is_virtual ? CUDNN_DATA_HALF : arithmetic;
    const int64_t uid = UID(operand), alignment = KN_CUDA_VECTOR_BYTES;
    descriptor tensor = create(b, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
    SET(b, tensor, TENSOR_DATA_TYPE, DATA_TYPE, 1, &type);
    SET(b, tensor, TENSOR_DIMENSIONS, INT64, own.rank, own.dims);
    SET(b, tensor, TENSOR_STRIDES, INT64, own.rank, strides);
    SET(b, tensor, TENSOR_UNIQUE_ID, INT64, 1, &uid);
    SET(b, tensor, TENSOR_BYTE_ALIGNMENT, INT64, 1, &alignment);
    SET(b, tensor, TENSOR_IS_VIRTUAL, BOOLEAN, 1, &is_virtual);
    return finalize(b, tensor, "finalizing a tensor");
}

static descriptor make_conv(builder *b, const kn_cuda_layer *layer, descriptor y) {
    const int64_t count = layer->conv.axes;
    int64_t before[KN_WINDOW_AXES], after[KN_WINDOW_AXES];
    int64_t strides[KN_WINDOW_AXES], dilations[KN_WINDOW_AXES];
    for (int i = 0; i < count; i++) {
        const kn_window_axis *axis = &axes_of(&layer->conv)[i];
        before[i] = axis->pad_begin;
        after[i] = axis->pad_end;
        strides[i] = axis->stride;
        dilations[i] = axis->dilation;
    }
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    descriptor window = create(b, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    SET(b, window, CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &arithmetic);
    SET(b, window, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &mode);
    SET(b, window, CONVOLUTION_SPATIAL_DIMS, INT64, 1, &count);
    SET(b, window, CONVOLUTION_PRE_PADDINGS, INT64, count, before);
    SET(b, window, CONVOLUTION_POST_PADDINGS, INT64, count, after);
    SET(b, window, CONVOLUTION_DILATIONS, INT64, count, dilations);
    SET(b, window, CONVOLUTION_FILTER_STRIDES, INT64, count, strides);
    finalize(b, window, "finalizing a convolution");

    descriptor x = make_tensor(b, layer, KN_CUDA_X), w = make_tensor(b, layer, KN_CUDA_WEIGHTS);
    descriptor operation = create(b, CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
    LINK(b, operation, OPERATION_CONVOLUTION_FORWARD_X, x);
    LINK(b, operation, OPERATION_CONVOLUTION_FORWARD_W, w);
    LINK(b, operation, OPERATION_CONVOLUTION_FORWARD_Y, y);
    LINK(b, operation, OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window);
    SET(b, operation, OPERATION_CONVOLUTION_FORWARD_ALPHA, FLOAT, 1, &one);
    SET(b, operation, OPERATION_CONVOLUTION_FORWARD_BETA, FLOAT, 1, &zero);
    return finalize(b, operation, "finalizing a convolution's operation");
}

/* Adds `addend` to x or, if that is NULL, takes x's ReLU. */
static descriptor make_pointwise(builder *b, descriptor x, descriptor addend, descriptor y) {
    const cudnnPointwiseMode_t mode = addend ? CUDNN_POINTWISE_ADD : CUDNN_POINTWISE_RELU_FWD;
    descriptor function = create(b, CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    SET(b, function, POINTWISE_MODE, POINTWISE_MODE, 1, &mode);
    SET(b, function, POINTWISE_MATH_PREC, DATA_TYPE, 1, &arithmetic);
    finalize(b, function, "finalizing a pointwise function");

    descriptor operation = create(b, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    LINK(b, operation, OPERATION_POINTWISE_PW_DESCRIPTOR, function);
    LINK(b, operation, OPERATION_POINTWISE_XDESC, x);
    if (addend)
        LINK(b, operation, OPERATION_POINTWISE_BDESC, addend);
    LINK(b, operation, OPERATION_POINTWISE_YDESC, y);
    SET(b, operation, OPERATION_POINTWISE_ALPHA1, FLOAT, 1, &one);
    SET(b, operation, OPERATION_POINTWISE_ALPHA2, FLOAT, 1, &one);
    return finalize(b, operation, "finalizing a pointwise operation");
}

static descriptor make_graph(builder *b, const kn_cuda_layer *layer) {
    descriptor addends[3] = {0}, operations[4], result = NULL;
    int count = 0;
    if (layer->has_residual)
        addends[count++] = make_tensor(b, layer, KN_CUDA_RESIDUAL);
    if (layer->has_bias)
        addends[count++] = make_tensor(b, layer, KN_CUDA_BIAS);
    count += layer->has_relu != 0;
    for (int i = 0; i <= count; i++) {
        descriptor y = make_tensor(b, layer, i == count ? KN_CUDA_Y : KN_CUDA_OPERANDS + i);
        operations[i] = i ? make_pointwise(b, result, addends[i - 1], y) : make_conv(b, layer, y);
        result = y;
    }
    descriptor graph = create(b, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
    SET(b, graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, count + 1, operations);
    SET(b, graph, OPERATIONGRAPH_HANDLE, HANDLE, 1, &b->gpu->cudnn);
    return finalize(b, graph, "finalizing a graph");
}

/* On float32 data, tensor cores mean TF32. The transforms lose too much for the promised error. */
static bool is_acceptable(cudnnBackendNumericalNote_t note, kiln_precision precision) {
    switch (note) {
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
        return precision != KILN_PRECISION_FP32;
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
        return precision == KILN_PRECISION_FP16;
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13:
        return false;
    default:
        return true;
    }
}

static void consider(builder *b, kn_offer *offer, descriptor configuration) {
    cudnnBackendNumericalNote_t notes[CUDNN_NUMERICAL_NOTE_TYPE_COUNT] = {0};
    kn_way way = {configuration};
    int64_t count = 0;
    descriptor engine = create(b, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    GET(b, configuration, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &count, &engine);
    GET(b, engine, ENGINE_GLOBAL_INDEX, INT64, 1, &count, &way.number);
    GET(b, engine, ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE, KN_COUNT_OF(notes), &count, notes);
    for (int64_t i = 0; b->status == KILN_OK && i < count && i < (int64_t)KN_COUNT_OF(notes); i++)
        if (!is_acceptable(notes[i], b->gpu->precision))
            return;
    if (b->status == KILN_OK)
        b->status = KN_PUSH(b->arena, &offer->ways, way);
}

static kiln_status propose(kn_offer *offer) {
    builder *b = &(builder){offer->gpu, &offer->arena};
    const cudnnBackendHeurMode_t mode =
        offer->is_last_resort ? CUDNN_HEUR_MODE_FALLBACK : CUDNN_HEUR_MODE_A;
    descriptor graph = make_graph(b, &offer->layer);
    descriptor heuristics = create(b, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
    LINK(b, heuristics, ENGINEHEUR_OPERATION_GRAPH, graph);
    SET(b, heuristics, ENGINEHEUR_MODE, HEUR_MODE, 1, &mode);
    finalize(b, heuristics, "finalizing the heuristics");

    descriptor configurations[MOST_PROPOSALS] = {0};
    int64_t count = 0;
    GET(b, heuristics, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 0, &count, NULL);
    int64_t asked = KN_MIN(count, MOST_PROPOSALS);
    for (int64_t i = 0; i < asked; i++)
        configurations[i] = create(b, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    if (asked > 0)
        GET(b, heuristics, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, asked, &count, configurations);
    for (int64_t i = 0; i < KN_MIN(count, asked); i++)
        consider(b, offer, configurations[i]);
    return b->status;
}

static kiln_status build(kn_offer *offer, kn_way *way) {
    builder *b = &(builder){offer->gpu, &offer->arena};
    way->plan = create(b, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    LINK(b, way->plan, EXECUTION_PLAN_ENGINE_CONFIG, way->proposal);
    SET(b, way->plan, EXECUTION_PLAN_HANDLE, HANDLE, 1, &b->gpu->cudnn);
    finalize(b, way->plan, "finalizing a plan");
    int64_t size = 0, count;
    GET(b, way->plan, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, &count, &size);
    way->workspace_size = (size_t)size;
    return b->status;
}

static kiln_status execute(const kn_offer *offer, const kn_way *way, void *const *operands,
                           const kn_gpu_frame *frame) {
    kn_gpu *gpu = offer->gpu;
    int64_t uids[KN_CUDA_OPERANDS], count = 0;
    void *pointers[KN_CUDA_OPERANDS], *workspace = kn_gpu_pointer(frame->workspace);
    for (int i = 0; i < KN_CUDA_OPERANDS; i++) {
        if ((i == KN_CUDA_BIAS && !offer->layer.has_bias) ||
            (i == KN_CUDA_RESIDUAL && !offer->layer.has_residual))
            continue;
        uids[count] = UID(i);
        pointers[count++] = operands[i];
    }
    kn_arena scratch = {0};
    builder *b = &(builder){gpu, &scratch};
    descriptor pack = create(b, CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    SET(b, pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, count, pointers);
    SET(b, pack, VARIANT_PACK_UNIQUE_IDS, INT64, count, uids);
    SET(b, pack, VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &workspace);
    finalize(b, pack, "finalizing the operands");
    if (b->status == KILN_OK)
        b->status = KN_CUDNN(gpu, cudnnSetStream, gpu->cudnn, frame->stream);
    if (b->status == KILN_OK)
        b->status = KN_CUDNN(gpu, cudnnBackendExecute, gpu->cudnn, way->plan, pack);
    /* The stream may be gone by the time that the handle is next used, to build a plan. */
    (void)gpu->api.cudnnSetStream(gpu->cudnn, gpu->stream);
    kn_arena_free(&scratch);
    return b->status;
}

const kn_library kn_cudnn_library = {"cudnn", propose, build, execute};
