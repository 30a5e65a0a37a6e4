/* Products through cuBLASLt. Its matrices are column-major, so it is given the transposed problem,
 * y' = weights' . x', in which the same memory needs no change and the bias runs down the rows. */
#include "cuda/run/library.h"

#define MOST_PROPOSALS 8
/* What NVIDIA advises for Hopper, and enough for the earlier ones. */
#define WORKSPACE ((uint64_t)32 << 20)

typedef struct product {
    const kn_cuda_api *api;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t weights, x, y;
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t results[MOST_PROPOSALS];
} product;

static void destroy(void *object) {
    const product *self = object;
    const cublasLtMatrixLayout_t layouts[] = {self->weights, self->x, self->y};
    for (size_t i = 0; i < KN_COUNT_OF(layouts); i++)
        if (layouts[i])
            (void)self->api->cublasLtMatrixLayoutDestroy(layouts[i]);
    if (self->operation)
        (void)self->api->cublasLtMatmulDescDestroy(self->operation);
    if (self->preference)
        (void)self->api->cublasLtMatmulPreferenceDestroy(self->preference);
}

#define SET(gpu, kind, target, attribute, value)                                                   \
    kn_cublas_status(                                                                              \
        &(gpu)->api,                                                                               \
        (gpu)->api.cublasLt##kind##SetAttribute(target, attribute, &(value), sizeof(value)),       \
        "setting " #attribute)

/* For a row-major matrix of this many rows and columns. */
static kiln_status make_layout(const kn_offer *offer, int64_t rows, int64_t columns,
                               kn_cuda_matrix matrix, cublasLtMatrixLayout_t *layout) {
    kn_gpu *gpu = offer->gpu;
    KN_TRY(KN_CUBLAS(gpu, cublasLtMatrixLayoutCreate, layout,
                     offer->layer.is_half ? CUDA_R_16F : CUDA_R_32F,
                     (uint64_t)(matrix.is_transposed ? rows : columns),
                     (uint64_t)(matrix.is_transposed ? columns : rows), matrix.stride));
    const int32_t batch = (int32_t)offer->layer.product.batch;
    if (batch == 1)
        return KILN_OK;
    KN_TRY(SET(gpu, MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch));
    return SET(gpu, MatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
               matrix.batch_stride);
}

static kiln_status make_operation(const kn_offer *offer, product *self) {
    kn_gpu *gpu = offer->gpu;
    const kn_cuda_layer *layer = &offer->layer;
    KN_TRY(KN_CUBLAS(gpu, cublasLtMatmulDescCreate, &self->operation,
                     gpu->precision == KILN_PRECISION_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                           : CUBLAS_COMPUTE_32F,
                     CUDA_R_32F));
    const int32_t first = layer->product.weights.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const int32_t second = layer->product.x.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    const uint32_t epilogue =
        layer->has_bias ? (layer->has_relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
                        : (layer->has_relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT);
    KN_TRY(SET(gpu, MatmulDesc, self->operation, CUBLASLT_MATMUL_DESC_TRANSA, first));
    KN_TRY(SET(gpu, MatmulDesc, self->operation, CUBLASLT_MATMUL_DESC_TRANSB, second));
    KN_TRY(SET(gpu, MatmulDesc, self->operation, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue));
    if (!layer->has_bias)
        return KILN_OK;
    /* The heuristics do not follow this pointer, and only take its alignment. */
    const void *bias = kn_gpu_pointer(KN_CUDA_VECTOR_BYTES);
    return SET(gpu, MatmulDesc, self->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
}

/* Of every matrix in the batch, and not only the first: a misaligned load spoils the context. */
static uint32_t alignment_of(const kn_cuda_layer *layer, kn_cuda_matrix matrix) {
    int64_t step = layer->product.batch > 1 ? matrix.batch_stride * (layer->is_half ? 2 : 4) : 0;
    uint32_t alignment = KN_CUDA_VECTOR_BYTES;
    while (step % alignment != 0)
        alignment /= 2;
    return alignment;
}

static kiln_status make_preference(const kn_offer *offer, kn_cuda_matrix y, product *self) {
    static const cublasLtMatmulPreferenceAttributes_t alignments[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    kn_gpu *gpu = offer->gpu;
    const kn_cuda_matrix matrices[] = {offer->layer.product.weights, offer->layer.product.x, y, y};
    const uint64_t workspace = WORKSPACE;
    /* Split sums are joined in float32, and in a fixed order. */
    const uint32_t scheme = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    KN_TRY(KN_CUBLAS(gpu, cublasLtMatmulPreferenceCreate, &self->preference));
    for (size_t i = 0; i < KN_COUNT_OF(alignments); i++) {
        const uint32_t alignment = alignment_of(&offer->layer, matrices[i]);
        KN_TRY(SET(gpu, MatmulPreference, self->preference, alignments[i], alignment));
    }
    KN_TRY(SET(gpu, MatmulPreference, self->preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
               scheme));
    return SET(gpu, MatmulPreference, self->preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
               workspace);
}

static kiln_status propose(kn_offer *offer) {
    kn_gpu *gpu = offer->gpu;
    const kn_cuda_product *shape = &offer->layer.product;
    KN_REQUIRE(shape->batch <= INT32_MAX, KILN_ERROR_DEVICE, "the batch is too long");
    product *self = kn_arena_copy(&offer->arena, &(product){&gpu->api}, sizeof *self);
    if (!self)
        return KILN_ERROR_MEMORY;
    KN_TRY(kn_arena_defer(&offer->arena, destroy, self));
    kn_cuda_matrix y = {0, offer->layer.y_stride, offer->layer.y_stride * shape->rows};
    KN_TRY(make_layout(offer, shape->depth, shape->columns, shape->weights, &self->weights));
    KN_TRY(make_layout(offer, shape->rows, shape->depth, shape->x, &self->x));
    KN_TRY(make_layout(offer, shape->rows, shape->columns, y, &self->y));
    KN_TRY(make_operation(offer, self));
    KN_TRY(make_preference(offer, y, self));
    int count = 0;
    KN_TRY(KN_CUBLAS(gpu, cublasLtMatmulAlgoGetHeuristic, gpu->cublas, self->operation,
                     self->weights, self->x, self->y, self->y, self->preference, MOST_PROPOSALS,
                     self->results, &count));
    for (int i = 0; i < count; i++)
        if (self->results[i].state == CUBLAS_STATUS_SUCCESS)
            KN_TRY(KN_PUSH(&offer->arena, &offer->ways,
                           (kn_way){self, NULL, i, self->results[i].workspaceSize}));
    return KILN_OK;
}

static kiln_status execute(const kn_offer *offer, const kn_way *way, void *const *operands,
                           const kn_gpu_frame *frame) {
    kn_gpu *gpu = offer->gpu;
    const product *self = way->proposal;
    const kn_cuda_layer *layer = &offer->layer;
    if (layer->has_bias)
        KN_TRY(SET(gpu, MatmulDesc, self->operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                   operands[KN_CUDA_BIAS]));
    const float alpha = layer->alpha, beta = layer->has_residual ? layer->beta : 0;
    return KN_CUBLAS(gpu, cublasLtMatmul, gpu->cublas, self->operation, &alpha,
                     operands[KN_CUDA_WEIGHTS], self->weights, operands[KN_CUDA_X], self->x, &beta,
                     operands[layer->has_residual ? KN_CUDA_RESIDUAL : KN_CUDA_Y], self->y,
                     operands[KN_CUDA_Y], self->y, &self->results[way->number].algo,
                     kn_gpu_pointer(frame->workspace), way->workspace_size, frame->stream);
}

const kn_library kn_cublas_library = {"cublas", propose, NULL, execute};
