/* cuBLASLt's product, column-major: D = epilogue(alpha op(A) op(B) + beta C). */
#include "fake.h"

#define WORKSPACE 8192

typedef struct layout {
    bool is_half;
    int64_t rows, columns, stride, batch_stride;
    int32_t batch;
} layout;

typedef struct operation {
    cublasComputeType_t arithmetic;
    int32_t first, second;
    uint32_t epilogue;
    const void *bias;
} operation;

size_t cublasLtGetVersion(void) {
    return 0;
}

const char *cublasLtGetStatusName(cublasStatus_t status) {
    (void)status;
    return "CUBLAS_STATUS_NOT_SUPPORTED";
}

static cublasStatus_t destroy(void *object) {
    fake_delete(object);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t set(void *field, size_t size, const void *value, size_t given) {
    EXPECT(size == given);
    memcpy(field, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
    fake_expect_context();
    *lightHandle = fake_new(1);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
    return destroy(lightHandle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
    EXPECT((type == CUDA_R_16F || type == CUDA_R_32F) && ld >= (int64_t)rows);
    layout *made = fake_new(sizeof *made);
    *made = (layout){type == CUDA_R_16F, (int64_t)rows, (int64_t)cols, ld, 0, 1};
    *matLayout = (void *)made;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
    return destroy(matLayout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void *buf, size_t sizeInBytes) {
    layout *self = (void *)matLayout;
    if (attr == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
        return set(&self->batch, sizeof self->batch, buf, sizeInBytes);
    EXPECT(attr == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
    return set(&self->batch_stride, sizeof self->batch_stride, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
    EXPECT(scaleType == CUDA_R_32F);
    operation *made = fake_new(sizeof *made);
    *made = (operation){computeType, CUBLAS_OP_N, CUBLAS_OP_N, CUBLASLT_EPILOGUE_DEFAULT};
    *matmulDesc = (void *)made;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
    return destroy(matmulDesc);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void *buf,
                                              size_t sizeInBytes) {
    operation *self = (void *)matmulDesc;
    if (attr == CUBLASLT_MATMUL_DESC_TRANSA || attr == CUBLASLT_MATMUL_DESC_TRANSB)
        return set(attr == CUBLASLT_MATMUL_DESC_TRANSA ? &self->first : &self->second,
                   sizeof self->first, buf, sizeInBytes);
    if (attr == CUBLASLT_MATMUL_DESC_EPILOGUE)
        return set(&self->epilogue, sizeof self->epilogue, buf, sizeInBytes);
    EXPECT(attr == CUBLASLT_MATMUL_DESC_BIAS_POINTER);
    return set(&self->bias, sizeof self->bias, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
    *pref = fake_new(4 * sizeof(uint32_t)); /* the four alignments */
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
    return destroy(pref);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void *buf, size_t sizeInBytes) {
    EXPECT(pref && buf &&
           sizeInBytes == (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4));
    int operand = (int)attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
    if (operand >= 0 && operand < 4)
        memcpy((uint32_t *)pref + operand, buf, sizeInBytes);
    return CUBLAS_STATUS_SUCCESS;
}

static bool has(const operation *self, cublasLtEpilogue_t part) {
    return self->epilogue & part;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc, cublasLtMatrixLayout_t Adesc,
    cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int *returnAlgoCount) {
    EXPECT(lightHandle && Adesc && Bdesc && Cdesc && Ddesc && preference && requestedAlgoCount > 1);
    const layout *layouts[] = {(layout *)Adesc, (layout *)Bdesc, (layout *)Cdesc, (layout *)Ddesc};
    for (int i = 0; i < 4; i++) {
        uint32_t alignment = ((uint32_t *)preference)[i];
        EXPECT(alignment &&
               layouts[i]->batch_stride * (layouts[i]->is_half ? 2 : 4) % alignment == 0);
    }
    bool is_fused = ((operation *)operationDesc)->epilogue != CUBLASLT_EPILOGUE_DEFAULT;
    if (fake_refuses("cublas") || (is_fused && fake_refuses("fused")))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    heuristicResultsArray[0] =
        (cublasLtMatmulHeuristicResult_t){.state = CUBLAS_STATUS_NOT_SUPPORTED};
    heuristicResultsArray[1] = (cublasLtMatmulHeuristicResult_t){{{1}}, WORKSPACE};
    *returnAlgoCount = 2;
    return CUBLAS_STATUS_SUCCESS;
}

typedef struct product {
    operation how;
    layout layouts[4];
    const void *data[4];
    float alpha, beta;
    void *workspace;
} product;

static float element(const product *self, int which, bool is_transposed, int64_t batch, int64_t row,
                     int64_t column) {
    const layout *shape = &self->layouts[which];
    int64_t offset = is_transposed ? row * shape->stride + column : column * shape->stride + row;
    float value =
        fake_load(self->data[which], shape->is_half, batch * shape->batch_stride + offset);
    return which < 2 && self->how.arithmetic == CUBLAS_COMPUTE_32F_FAST_TF32 ? fake_tf32(value)
                                                                             : value;
}

static void multiply(void *data) {
    const product *self = data;
    const layout *a = &self->layouts[0], *b = &self->layouts[1], *d = &self->layouts[3];
    bool flips_a = self->how.first == CUBLAS_OP_T, flips_b = self->how.second == CUBLAS_OP_T;
    int64_t depth = flips_a ? a->rows : a->columns;
    EXPECT(d->rows == (flips_a ? a->columns : a->rows) &&
           depth == (flips_b ? b->columns : b->rows));
    EXPECT(d->columns == (flips_b ? b->rows : b->columns));
    memset(self->workspace, 0xff, WORKSPACE);
    for (int64_t i = 0; i < d->batch * d->rows * d->columns; i++) {
        int64_t row = i % d->rows, column = i / d->rows % d->columns;
        int64_t batch = i / d->rows / d->columns;
        float sum = 0;
        for (int64_t k = 0; k < depth; k++)
            sum += element(self, 0, flips_a, batch, row, k) *
                   element(self, 1, flips_b, batch, k, column);
        sum *= self->alpha;
        if (self->beta != 0)
            sum += self->beta * element(self, 2, false, batch, row, column);
        if (has(&self->how, CUBLASLT_EPILOGUE_BIAS))
            sum += fake_load(self->how.bias, d->is_half, row);
        if (has(&self->how, CUBLASLT_EPILOGUE_RELU) && sum < 0)
            sum = 0;
        fake_store((void *)self->data[3], d->is_half,
                   batch * d->batch_stride + column * d->stride + row, sum);
    }
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
                              const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
                              const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
                              const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
    EXPECT(lightHandle && algo->data[0] == 1 && workspaceSizeInBytes >= WORKSPACE);
    EXPECT((uintptr_t)workspace % 256 == 0);
    fake_expect_device(workspace, workspaceSizeInBytes);
    product made = {*(operation *)computeDesc,
                    {*(layout *)Adesc, *(layout *)Bdesc, *(layout *)Cdesc, *(layout *)Ddesc},
                    {A, B, C, D},
                    *(const float *)alpha,
                    *(const float *)beta,
                    workspace};
    for (int i = 0; i < 4; i++) {
        const layout *shape = &made.layouts[i];
        int64_t span = (shape->batch - 1) * shape->batch_stride +
                       (shape->columns - 1) * shape->stride + shape->rows;
        fake_expect_device(made.data[i], (size_t)span * (shape->is_half ? 2 : 4));
        EXPECT((uintptr_t)made.data[i] % 16 == 0 && shape->batch == made.layouts[0].batch &&
               shape->is_half == made.layouts[0].is_half);
    }
    fake_counts.products++;
    fake_queue(stream, multiply, &made, sizeof made);
    return CUBLAS_STATUS_SUCCESS;
}
