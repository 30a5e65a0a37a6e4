/* Devices, memory, streams, events and graphs. */
#include <math.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fake.h"

#define PAGE ((size_t)65536)
#define POINTER(address) ((void *)(uintptr_t)(address))

struct fake_counts fake_counts;
static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static _Thread_local int contexts;

static long setting(const char *name, long usual) {
    const char *text = getenv(name);
    return text ? strtol(text, NULL, 10) : usual;
}

bool fake_refuses(const char *what) {
    const char *list = getenv("FAKE_CUDA_REFUSE");
    return list && strstr(list, what);
}

bool fake_is_dry(void) {
    return setting("FAKE_CUDA_DRY", 0);
}

void fake_expect_context(void) {
    EXPECT(contexts > 0);
}

void *fake_new(size_t size) {
    void *object = calloc(1, size);
    EXPECT(object);
    fake_counts.alive++;
    return object;
}

void fake_delete(void *object) {
    EXPECT(object);
    fake_counts.alive--;
    free(object);
}

__attribute__((destructor)) static void finish(void) {
    EXPECT(fake_counts.alive == 0 && contexts == 0);
    const char *path = getenv("FAKE_CUDA_COUNTS");
    FILE *file = path ? fopen(path, "w") : NULL;
    if (!file)
        return;
    const struct fake_counts *c = &fake_counts;
    (void)fprintf(file,
                  "{\"compiled\": %ld, \"launches\": %ld, \"captures\": %ld, \"replays\": %ld, "
                  "\"uploads\": %ld, \"cudnn_fused\": %ld, \"cudnn_bare\": %ld, \"products\": %ld}",
                  c->compiled, c->launches, c->captures, c->replays, c->uploads, c->cudnn_fused,
                  c->cudnn_bare, c->products);
    (void)fclose(file);
}

float fake_widen(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                 : exponent     ? (float)(1024 + fraction) * (float)(1 << exponent) * 0x1p-25f
                                : (float)fraction * 0x1p-24f;
    return bits >> 15 ? -size : size;
}

uint16_t fake_narrow(float value) {
    int sign = signbit(value) ? 0x8000 : 0;
    if (!(fabsf(value) < 65520))
        return (uint16_t)(sign | (isnan(value) ? 0x7e00 : 0x7c00));
    int exponent = fabsf(value) < 0x1p-14f ? -14 : ilogbf(value);
    return (uint16_t)(sign |
                      (((exponent + 14) << 10) + lrintf(ldexpf(fabsf(value), 10 - exponent))));
}

float fake_tf32(float value) {
    int exponent;
    float fraction = frexpf(value, &exponent);
    return ldexpf(rintf(fraction * 2048), exponent - 11);
}

/* Memory. An allocation ends where a page that is never accessible begins. */

typedef struct block {
    struct block *next;
    char *pages, *start;
    size_t span, size;
    bool is_pinned;
} block;

static block *blocks;
static size_t used;

static const block *block_at(const void *address, size_t size) {
    pthread_mutex_lock(&mutex);
    const block *found = blocks;
    while (found && ((const char *)address < found->start ||
                     (const char *)address + size > found->start + found->size))
        found = found->next;
    pthread_mutex_unlock(&mutex);
    return found;
}

void fake_expect_device(const void *address, size_t size) {
    const block *found = block_at(address, size);
    EXPECT(found && !found->is_pinned);
}

static void protect(int access) {
    for (const block *each = blocks; each && !fake_is_dry(); each = each->next)
        EXPECT(each->is_pinned || mprotect(each->pages, each->span, access) == 0);
}

static size_t capacity(void) {
    return (size_t)setting("FAKE_CUDA_MEMORY", 80000000000);
}

static void *allocate(size_t size, bool is_pinned) {
    fake_expect_context();
    EXPECT(size > 0);
    block *made = fake_new(sizeof *made);
    size_t span = (size + PAGE - 1) / PAGE * PAGE;
    char *pages = mmap(NULL, span + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(pages != MAP_FAILED && mprotect(pages, span, PROT_READ | PROT_WRITE) == 0);
    if (!fake_is_dry())
        memset(pages, 0xff, span);
    EXPECT(is_pinned || mprotect(pages, span, PROT_NONE) == 0);
    pthread_mutex_lock(&mutex);
    *made = (block){blocks, pages, pages + (span - size) / 256 * 256, span, size, is_pinned};
    blocks = made;
    used += is_pinned ? 0 : size;
    pthread_mutex_unlock(&mutex);
    return made->start;
}

/* Streams. A graph is one that is never drained. */

typedef struct task {
    struct task *next;
    void (*work)(void *data);
    _Alignas(max_align_t) char data[];
} task;

struct CUstream_st {
    struct CUstream_st *next, *capture;
    task *first, *last;
    long queued, done;
};

struct CUevent_st {
    CUstream stream;
    long place;
    bool is_timed;
};

static struct CUstream_st legacy_stream;
static CUstream streams = &legacy_stream;

static CUstream stream_of(CUstream stream) {
    fake_expect_context();
    return stream ? stream : &legacy_stream;
}

static void drain(CUstream stream, long place) {
    static int depth;
    pthread_mutex_lock(&mutex);
    EXPECT(!stream->capture || stream->done >= place);
    bool has_work = stream->done < place;
    if (has_work && depth++ == 0)
        protect(PROT_READ | PROT_WRITE);
    while (stream->done < place) {
        task *next = stream->first;
        stream->first = next->next;
        stream->done++;
        if (!fake_is_dry())
            next->work(next->data);
        free(next);
    }
    if (has_work && --depth == 0)
        protect(PROT_NONE);
    pthread_mutex_unlock(&mutex);
}

static void drain_all(void) {
    pthread_mutex_lock(&mutex);
    for (CUstream stream = streams; stream; stream = stream->next)
        if (!stream->capture)
            drain(stream, stream->queued);
    pthread_mutex_unlock(&mutex);
}

void fake_queue(CUstream stream, void (*work)(void *data), const void *data, size_t size) {
    stream = stream_of(stream);
    task *made = calloc(1, sizeof *made + size);
    EXPECT(made);
    made->work = work;
    memcpy(made->data, data, size);
    pthread_mutex_lock(&mutex);
    stream = stream->capture ? stream->capture : stream;
    *(stream->first ? &stream->last->next : &stream->first) = made;
    stream->last = made;
    stream->queued++;
    pthread_mutex_unlock(&mutex);
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
    fake_expect_context();
    EXPECT(Flags == CU_STREAM_NON_BLOCKING);
    *phStream = fake_new(sizeof **phStream);
    pthread_mutex_lock(&mutex);
    (*phStream)->next = streams;
    streams = *phStream;
    pthread_mutex_unlock(&mutex);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream) {
    hStream = stream_of(hStream);
    EXPECT(!hStream->capture);
    drain(hStream, hStream->queued);
    return CUDA_SUCCESS;
}

/* Its memory stays, since an event may outlive it. */
CUresult cuStreamDestroy(CUstream hStream) {
    fake_counts.alive--;
    return cuStreamSynchronize(hStream);
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
    fake_expect_context();
    *phEvent = fake_new(sizeof **phEvent);
    (*phEvent)->is_timed = !(Flags & CU_EVENT_DISABLE_TIMING);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
    fake_delete(hEvent);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
    hEvent->stream = stream_of(hStream);
    hEvent->place = hEvent->stream->queued;
    EXPECT(!hEvent->stream->capture);
    return CUDA_SUCCESS;
}

static void reach(void *data) {
    const struct CUevent_st *event = data;
    if (event->stream)
        drain(event->stream, event->place);
}

CUresult cuEventSynchronize(CUevent hEvent) {
    reach(hEvent);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
    EXPECT(Flags == 0 && !stream_of(hStream)->capture);
    fake_queue(hStream, reach, hEvent, sizeof *hEvent);
    return CUDA_SUCCESS;
}

/* The times are noise, so that tuning picks all sorts of ways. */
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
    static _Atomic unsigned calls;
    EXPECT(hStart->is_timed && hEnd->is_timed && hStart->stream && hEnd->stream);
    EXPECT(hEnd->stream->done >= hEnd->place);
    *pMilliseconds = 0.15f + (float)(++calls * 2654435761u >> 24) / 1000;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus) {
    *captureStatus = stream_of(hStream)->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                 : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
    EXPECT(hStream && !stream_of(hStream)->capture && mode != CU_STREAM_CAPTURE_MODE_GLOBAL);
    pthread_mutex_lock(&mutex);
    drain(hStream, hStream->queued);
    hStream->capture = fake_new(sizeof *hStream->capture);
    hStream->capture->done = 1; /* in a graph, it counts the owners */
    pthread_mutex_unlock(&mutex);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph) {
    CUstream graph = (CUstream)hGraph;
    if (--graph->done > 0)
        return CUDA_SUCCESS;
    drain_all();
    for (task *next; graph->first; graph->first = next) {
        next = graph->first->next;
        free(graph->first);
    }
    fake_delete(graph);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
    EXPECT(hStream->capture);
    (void)usleep(setting("FAKE_CUDA_DAWDLE", 0));
    *phGraph = (CUgraph)hStream->capture;
    hStream->capture = NULL;
    if (!fake_refuses("capture"))
        return CUDA_SUCCESS;
    (void)cuGraphDestroy(*phGraph);
    *phGraph = NULL;
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags) {
    EXPECT(flags == 0);
    ((CUstream)hGraph)->done++;
    *phGraphExec = (CUgraphExec)hGraph;
    fake_counts.captures++;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
    return cuGraphDestroy((CUgraph)hGraphExec);
}

static void replay(void *data) {
    for (task *each = (*(CUstream *)data)->first; each; each = each->next)
        each->work(each->data);
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
    fake_counts.replays++;
    fake_queue(hStream, replay, &hGraphExec, sizeof(CUgraphExec));
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    if (used + bytesize > capacity())
        return CUDA_ERROR_OUT_OF_MEMORY;
    *dptr = (uintptr_t)allocate(bytesize, false);
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned Flags) {
    EXPECT(Flags == 0);
    *pp = allocate(bytesize, true);
    return CUDA_SUCCESS;
}

static CUresult release(const void *start, bool is_pinned) {
    fake_expect_context();
    pthread_mutex_lock(&mutex);
    drain_all();
    block **link = &blocks;
    while (*link && (*link)->start != start)
        link = &(*link)->next;
    block *found = *link;
    EXPECT(found && found->is_pinned == is_pinned);
    *link = found->next;
    used -= is_pinned ? 0 : found->size;
    EXPECT(munmap(found->pages, found->span + PAGE) == 0);
    pthread_mutex_unlock(&mutex);
    fake_delete(found);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr) {
    return release(POINTER(dptr), false);
}

CUresult cuMemFreeHost(void *p) {
    return release(p, true);
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
    *total = capacity();
    *free = *total - used;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr ptr) {
    EXPECT(attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
    const block *found = block_at(POINTER(ptr), 1);
    if (found)
        *(unsigned *)data = found->is_pinned ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
    return found ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

typedef struct transfer {
    void *target;
    const void *source; /* NULL to fill with `byte` */
    size_t size;
    int byte;
} transfer;

static void move(void *data) {
    const transfer *self = data;
    if (self->source)
        memcpy(self->target, self->source, self->size);
    else
        memset(self->target, self->byte, self->size);
}

static CUresult queue_transfer(transfer what, CUstream stream) {
    fake_queue(stream, move, &what, sizeof what);
    return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream) {
    fake_expect_device(POINTER(dstDevice), ByteCount);
    fake_counts.uploads += !block_at(srcHost, ByteCount);
    return queue_transfer((transfer){POINTER(dstDevice), srcHost, ByteCount}, hStream);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
    fake_expect_device(POINTER(srcDevice), ByteCount);
    return queue_transfer((transfer){dstHost, POINTER(srcDevice), ByteCount}, hStream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream) {
    fake_expect_device(POINTER(dstDevice), ByteCount);
    fake_expect_device(POINTER(srcDevice), ByteCount);
    return queue_transfer((transfer){POINTER(dstDevice), POINTER(srcDevice), ByteCount}, hStream);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream) {
    fake_expect_device(POINTER(dstDevice), N);
    return queue_transfer((transfer){POINTER(dstDevice), NULL, N, uc}, hStream);
}

/* Devices. */

CUresult cuInit(unsigned Flags) {
    EXPECT(Flags == 0);
    return setting("FAKE_CUDA_DEVICES", 1) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *driverVersion) {
    *driverVersion = (int)setting("FAKE_CUDA_VERSION", CUDA_VERSION);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    *count = (int)setting("FAKE_CUDA_DEVICES", 1);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    EXPECT(ordinal >= 0 && ordinal < setting("FAKE_CUDA_DEVICES", 1));
    *device = ordinal;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    (void)snprintf(name, (size_t)len, "fake GPU %d", dev);
    return CUDA_SUCCESS;
}

/* GPU 0 passes for a Hopper, and each after it for a generation older. */
CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
    *pi = attrib == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? 9 - dev : 0;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
    (void)dev;
    *pctx = (CUcontext)&legacy_stream;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
    EXPECT(ctx);
    contexts++;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
    fake_expect_context();
    contexts--;
    *pctx = (CUcontext)&legacy_stream;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **pStr) {
    (void)error;
    *pStr = "CUDA_ERROR_FAKE";
    return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char **pStr) {
    (void)error;
    *pStr = "the test asked for it";
    return CUDA_SUCCESS;
}
