/* The real cuDNN, told of an H100 that is not there. Since 9.11 it checks descriptors, proposes
 * engines and builds plans from a description of a device alone. This passes every call on, with
 * that description in place of the handle, and executes nothing. */
#include <dlfcn.h>

#include "fake/fake.h"

static const char h100[] =
    "{\"deviceName\": \"H100\", \"deviceVer\": 900, \"driverVer\": 13000, \"cudaDeviceId\": 0,"
    " \"pciDeviceId\": 0, \"isTccDriver\": 0, \"supportCoopLaunch\": 1, \"warpSize\": 32,"
    " \"multiProcessorCount\": 132, \"maxCtasPerSM\": 32, \"maxThreadsPerSM\": 2048,"
    " \"maxThreadsPerBlock\": 1024, \"maxRegistersPerSM\": 65536, \"regsPerBlock\": 65536,"
    " \"maxSharedMemoryPerBlock\": 49152, \"maxSharedMemoryPerBlockOptin\": 232448,"
    " \"oversizedSharedMemoryPerBlock\": 0, \"reservedSharedMemoryPerBlock\": 1024,"
    " \"totalGlobalMem\": 85000000000, \"l2CacheSize\": 52428800, \"smClockRateKHz\": 1980000,"
    " \"memClockRateKHz\": 2619000, \"maxBlockSize\": [1024, 1024, 64],"
    " \"maxGridSize\": [2147483647, 65535, 65535]}";

static void *find(const char *name) {
    static void *library;
    if (!library)
        library = dlopen(REAL_CUDNN, RTLD_NOW | RTLD_LOCAL);
    EXPECT(library);
    return dlsym(library, name);
}

#define REAL(function) ((__typeof__(function) *)find(#function))

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
    cudnnBackendDescriptor_t device;
    EXPECT(!REAL(cudnnBackendCreateDescriptor)(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR, &device));
    EXPECT(!REAL(cudnnBackendSetAttribute)(device, CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                           CUDNN_TYPE_CHAR, sizeof h100, h100));
    *handle = device;
    return REAL(cudnnBackendFinalize)(device);
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    return REAL(cudnnBackendDestroyDescriptor)(handle);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void *arrayOfElements) {
    static cudnnBackendDescriptor_t device;
    __typeof__(cudnnBackendSetAttribute) *set = REAL(cudnnBackendSetAttribute);
    if (attributeName == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) {
        device = *(const cudnnHandle_t *)arrayOfElements;
        return CUDNN_STATUS_SUCCESS;
    }
    if (attributeName == CUDNN_ATTR_EXECUTION_PLAN_HANDLE)
        return set(descriptor, CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                   1, &device);
    if (attributeName == CUDNN_ATTR_ENGINEHEUR_MODE)
        EXPECT(!set(descriptor, CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                    &device));
    cudnnStatus_t status =
        set(descriptor, attributeName, attributeType, elementCount, arrayOfElements);
    EXPECT(status == CUDNN_STATUS_SUCCESS);
    return status;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
    (void)handle, (void)streamId;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
    EXPECT(handle && executionPlan && variantPack);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor) {
    return REAL(cudnnBackendCreateDescriptor)(descriptorType, descriptor);
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    return REAL(cudnnBackendDestroyDescriptor)(descriptor);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
    return REAL(cudnnBackendFinalize)(descriptor);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements) {
    return REAL(cudnnBackendGetAttribute)(descriptor, attributeName, attributeType,
                                          requestedElementCount, elementCount, arrayOfElements);
}

size_t cudnnGetVersion(void) {
    return REAL(cudnnGetVersion)();
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
    return REAL(cudnnGetErrorString)(status);
}

void cudnnGetLastErrorString(char *message, size_t max_size) {
    REAL(cudnnGetLastErrorString)(message, max_size);
}
