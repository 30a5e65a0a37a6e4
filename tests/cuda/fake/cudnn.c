/* cuDNN's graph API, which computes from nothing but the descriptors that it is given. */
#include "fake.h"

#define WORKSPACE 4096

/* The heuristics give them in this order, and only the last is fit for true float32. */
enum { NONDETERMINISTIC, UNBUILDABLE, UNRUNNABLE, TENSOR_CORE, PLAIN, ENGINES };

typedef struct attribute {
    cudnnBackendAttributeName_t name;
    int64_t count;
    union {
        int64_t numbers[8];
        void *pointers[8];
        int choice;
        float real;
        bool flag;
    };
} attribute;

typedef struct record {
    cudnnBackendDescriptorType_t type;
    bool is_final;
    attribute attributes[8];
    int count, engine;
    const struct record *graph;
} record;

struct cudnnContext {
    cudaStream_t stream;
    cudaStream_t captured; /* the real one's own streams stay in a capture until that ends */
};

static const attribute *find(const record *self, cudnnBackendAttributeName_t name) {
    for (int i = 0; i < self->count; i++)
        if (self->attributes[i].name == name)
            return &self->attributes[i];
    return NULL;
}

static const attribute *need(const record *self, cudnnBackendAttributeName_t name) {
    const attribute *found = find(self, name);
    EXPECT(found);
    return found;
}

#define OF(self, name) need(self, CUDNN_ATTR_##name)
#define LINKED(self, name) ((const record *)OF(self, name)->pointers[0])

size_t cudnnGetVersion(void) {
    return 0;
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
    (void)status;
    return "CUDNN_STATUS_NOT_SUPPORTED";
}

void cudnnGetLastErrorString(char *message, size_t max_size) {
    (void)snprintf(message, max_size, "the test asked for it");
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    fake_expect_context();
    *handle = fake_new(sizeof **handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    fake_delete(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
    record *self = *descriptor = fake_new(sizeof *self);
    self->type = descriptorType;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    fake_delete(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements) {
    record *self = descriptor;
    EXPECT(!self->is_final && self->count < 8 && elementCount > 0 && elementCount <= 8);
    bool is_link = attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    bool is_long = is_link || attributeType == CUDNN_TYPE_INT64 ||
                   attributeType == CUDNN_TYPE_HANDLE || attributeType == CUDNN_TYPE_VOID_PTR;
    size_t size = is_long ? 8 : attributeType == CUDNN_TYPE_BOOLEAN ? 1 : 4;
    attribute *added = &self->attributes[self->count++];
    *added = (attribute){attributeName, elementCount};
    memcpy(added->numbers, arrayOfElements, (size_t)elementCount * size);
    for (int64_t i = 0; is_link && i < elementCount; i++)
        EXPECT(((record *)added->pointers[i])->is_final);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    record *self = descriptor;
    if (self->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        self->engine = LINKED(self, EXECUTION_PLAN_ENGINE_CONFIG)->engine;
        self->graph = LINKED(self, EXECUTION_PLAN_ENGINE_CONFIG)->graph;
        if (self->engine == UNBUILDABLE)
            return CUDNN_STATUS_NOT_SUPPORTED;
    }
    self->is_final = true;
    return CUDNN_STATUS_SUCCESS;
}

static bool is_fused(const record *graph) {
    return OF(graph, OPERATIONGRAPH_OPS)->count > 1;
}

static int64_t give_engines(const record *heuristics, int64_t most, record **results) {
    const record *graph = LINKED(heuristics, ENGINEHEUR_OPERATION_GRAPH);
    bool is_fallback = OF(heuristics, ENGINEHEUR_MODE)->choice == CUDNN_HEUR_MODE_FALLBACK;
    if (fake_refuses(is_fallback ? "fallback" : is_fused(graph) ? "fused" : "bare"))
        return 0;
    for (int i = 0; i < most && i < ENGINES; i++) {
        EXPECT(results[i]->type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
        *results[i] = (record){results[i]->type, true, .engine = i, graph};
    }
    return ENGINES;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
    const record *self = descriptor;
    EXPECT(self->is_final);
    *elementCount = 1;
    if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        *elementCount = give_engines(self, requestedElementCount, arrayOfElements);
    } else if (attributeName == CUDNN_ATTR_ENGINECFG_ENGINE) {
        **(record **)arrayOfElements = *self;
    } else if (attributeName == CUDNN_ATTR_ENGINE_NUMERICAL_NOTE) {
        *elementCount = self->engine == NONDETERMINISTIC || self->engine == TENSOR_CORE;
        *(cudnnBackendNumericalNote_t *)arrayOfElements =
            self->engine == TENSOR_CORE ? CUDNN_NUMERICAL_NOTE_TENSOR_CORE
                                        : CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
    } else {
        EXPECT(attributeType == CUDNN_TYPE_INT64);
        *(int64_t *)arrayOfElements =
            attributeName == CUDNN_ATTR_ENGINE_GLOBAL_INDEX ? self->engine : WORKSPACE;
    }
    return CUDNN_STATUS_SUCCESS;
}

typedef struct execution {
    const record *graph;
    int engine;
    record pack;
} execution;

/* With three spatial axes. While it is worked on, its elements are floats, channels last. */
typedef struct tensor {
    int64_t dims[5], strides[5], count;
    bool is_half;
    void *data; /* NULL if it is virtual */
    float *values;
} tensor;

static tensor tensor_of(const execution *self, const record *described) {
    const attribute *dims = OF(described, TENSOR_DIMENSIONS);
    tensor result = {{1, 1, 1, 1, 1}, .count = 1};
    int64_t last = 0;
    EXPECT(dims->count == 4 || dims->count == 5);
    for (int64_t i = 0; i < dims->count; i++) {
        int64_t axis = i < 2 ? i : i + 5 - dims->count;
        result.count *= result.dims[axis] = dims->numbers[i];
        result.strides[axis] = OF(described, TENSOR_STRIDES)->numbers[i];
        last += (result.dims[axis] - 1) * result.strides[axis];
    }
    result.is_half = OF(described, TENSOR_DATA_TYPE)->choice == CUDNN_DATA_HALF;
    const attribute *uids = OF(&self->pack, VARIANT_PACK_UNIQUE_IDS);
    for (int64_t i = 0; i < uids->count; i++)
        if (uids->numbers[i] == OF(described, TENSOR_UNIQUE_ID)->numbers[0])
            result.data = OF(&self->pack, VARIANT_PACK_DATA_POINTERS)->pointers[i];
    EXPECT(!result.data == OF(described, TENSOR_IS_VIRTUAL)->flag);
    EXPECT((intptr_t)result.data % OF(described, TENSOR_BYTE_ALIGNMENT)->numbers[0] == 0);
    if (result.data)
        fake_expect_device(result.data, (size_t)(last + 1) * (result.is_half ? 2 : 4));
    result.values = calloc((size_t)result.count, sizeof *result.values);
    EXPECT(result.values);
    return result;
}

static int64_t offset_of(const tensor *self, int64_t index) {
    static const int innermost_first[] = {1, 4, 3, 2, 0};
    int64_t offset = 0;
    for (int i = 0; i < 5; index /= self->dims[innermost_first[i++]])
        offset += index % self->dims[innermost_first[i]] * self->strides[innermost_first[i]];
    return offset;
}

static tensor read_tensor(const execution *self, const record *described, bool as_tf32) {
    tensor result = tensor_of(self, described);
    EXPECT(result.data);
    for (int64_t i = 0; i < result.count; i += result.dims[1]) {
        int64_t offset = offset_of(&result, i);
        for (int64_t c = 0; c < result.dims[1]; c++) {
            float value = fake_load(result.data, result.is_half, offset + c * result.strides[1]);
            result.values[i + c] = as_tf32 && !result.is_half ? fake_tf32(value) : value;
        }
    }
    return result;
}

/* The pixel of an image that a tap reads for a pixel of y; -1 in the padding. */
static int64_t source_of(const record *window, const tensor *x, const tensor *w, const tensor *y,
                         int64_t pixel, int64_t tap) {
    int64_t axes = OF(window, CONVOLUTION_SPATIAL_DIMS)->numbers[0], source = 0, below = 1;
    for (int64_t i = axes - 1, axis = 4; i >= 0; i--, axis--) {
        int64_t stride = OF(window, CONVOLUTION_FILTER_STRIDES)->numbers[i];
        int64_t dilation = OF(window, CONVOLUTION_DILATIONS)->numbers[i];
        int64_t before = OF(window, CONVOLUTION_PRE_PADDINGS)->numbers[i];
        int64_t padded = before + x->dims[axis] + OF(window, CONVOLUTION_POST_PADDINGS)->numbers[i];
        EXPECT(y->dims[axis] == (padded - (w->dims[axis] - 1) * dilation - 1) / stride + 1);
        int64_t at = pixel % y->dims[axis] * stride - before + tap % w->dims[axis] * dilation;
        if (at < 0 || at >= x->dims[axis])
            return -1;
        source += at * below;
        below *= x->dims[axis];
        pixel /= y->dims[axis];
        tap /= w->dims[axis];
    }
    return source + pixel * below;
}

static tensor convolve(const execution *self, const record *operation) {
    const record *window = LINKED(operation, OPERATION_CONVOLUTION_FORWARD_CONV_DESC);
    bool as_tf32 = self->engine == TENSOR_CORE;
    tensor x = read_tensor(self, LINKED(operation, OPERATION_CONVOLUTION_FORWARD_X), as_tf32);
    tensor w = read_tensor(self, LINKED(operation, OPERATION_CONVOLUTION_FORWARD_W), as_tf32);
    tensor y = tensor_of(self, LINKED(operation, OPERATION_CONVOLUTION_FORWARD_Y));
    EXPECT(OF(window, CONVOLUTION_CONV_MODE)->choice == CUDNN_CROSS_CORRELATION);
    EXPECT(OF(operation, OPERATION_CONVOLUTION_FORWARD_ALPHA)->real == 1);
    EXPECT(OF(operation, OPERATION_CONVOLUTION_FORWARD_BETA)->real == 0);
    EXPECT(x.is_half == w.is_half && x.dims[0] == y.dims[0] && w.dims[0] == y.dims[1]);
    int64_t depth = w.dims[1], features = w.dims[0], taps = w.count / depth / features;
    int64_t per_group = features / (x.dims[1] / depth);
    for (int64_t pixel = 0; pixel < y.count / features; pixel++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t source = source_of(window, &x, &w, &y, pixel, tap);
            for (int64_t k = 0; source >= 0 && k < features; k++) {
                const float *a = x.values + source * x.dims[1] + k / per_group * depth;
                const float *b = w.values + (k * taps + tap) * depth;
                float sum = 0;
                for (int64_t c = 0; c < depth; c++)
                    sum += a[c] * b[c];
                y.values[pixel * features + k] += sum;
            }
        }
    }
    free(x.values);
    free(w.values);
    return y;
}

static tensor apply(const execution *self, const record *operation, const tensor *x) {
    tensor y = tensor_of(self, LINKED(operation, OPERATION_POINTWISE_YDESC));
    int mode = OF(LINKED(operation, OPERATION_POINTWISE_PW_DESCRIPTOR), POINTWISE_MODE)->choice;
    EXPECT(!x->data && y.count == x->count);
    if (mode == CUDNN_POINTWISE_RELU_FWD) {
        bool is_spoilt = fake_refuses("relu");
        for (int64_t i = 0; i < y.count; i++)
            y.values[i] = x->values[i] < 0 && !is_spoilt ? 0 : x->values[i];
        return y;
    }
    tensor b = read_tensor(self, LINKED(operation, OPERATION_POINTWISE_BDESC), false);
    EXPECT(mode == CUDNN_POINTWISE_ADD && b.data != y.data);
    EXPECT(b.dims[1] == y.dims[1] && (b.count == y.count || b.count == y.dims[1]));
    for (int64_t i = 0; i < y.count; i++)
        y.values[i] = x->values[i] + b.values[i % b.count];
    free(b.values);
    return y;
}

static void run_graph(void *data) {
    const execution *self = data;
    const attribute *operations = OF(self->graph, OPERATIONGRAPH_OPS);
    void *workspace = OF(&self->pack, VARIANT_PACK_WORKSPACE)->pointers[0];
    fake_expect_device(workspace, WORKSPACE);
    memset(workspace, 0xff, WORKSPACE);
    tensor y = convolve(self, operations->pointers[0]);
    for (int64_t i = 1; i < operations->count; i++) {
        tensor next = apply(self, operations->pointers[i], &y);
        free(y.values);
        y = next;
    }
    EXPECT(y.data);
    for (int64_t i = 0; i < y.count; i++)
        fake_store(y.data, y.is_half, offset_of(&y, i), y.values[i]);
    free(y.values);
}

static bool is_capturing(CUstream stream) {
    CUstreamCaptureStatus status;
    return cuStreamIsCapturing(stream, &status) == CUDA_SUCCESS &&
           status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
    const record *plan = executionPlan, *pack = variantPack;
    EXPECT(plan->is_final && pack->is_final && plan->engine != NONDETERMINISTIC);
    if (plan->engine == UNRUNNABLE)
        return CUDNN_STATUS_NOT_SUPPORTED;
    EXPECT(handle->captured == handle->stream || !is_capturing(handle->captured));
    handle->captured = is_capturing(handle->stream) ? handle->stream : NULL;
    ++*(is_fused(plan->graph) ? &fake_counts.cudnn_fused : &fake_counts.cudnn_bare);
    fake_queue(handle->stream, run_graph, &(execution){plan->graph, plan->engine, *pack},
               sizeof(execution));
    return CUDNN_STATUS_SUCCESS;
}
