/* The part of libcudart that PyTorch needs. Device memory is host memory, a copy happens at once,
   and a kernel computes nothing. Any other function is the real library's, which finds no driver. */
#include "device.h"
#include <driver_types.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define SUCCEEDS(name) int name() { return 0; }
#define GIVES(name, value) int name(int *out) { return *out = value, 0; }
#define MEMORY (16UL << 30)

SUCCEEDS(cudaSetDevice) SUCCEEDS(cudaGetLastError) SUCCEEDS(cudaPeekAtLastError)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode) SUCCEEDS(cudaFuncSetAttribute)
SUCCEEDS(cudaStreamDestroy) SUCCEEDS(cudaFreeHost)
GIVES(cudaGetDevice, 0) GIVES(cudaGetDeviceCount, 1)
GIVES(cudaDriverGetVersion, 13000) GIVES(cudaRuntimeGetVersion, 13000)

int cudaGetDeviceProperties(struct cudaDeviceProp *out, int device) {
    *out = (struct cudaDeviceProp){
        .name = "Pretend GPU", .major = 9, .totalGlobalMem = MEMORY, .warpSize = 32,
        .multiProcessorCount = 8, .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048,
        .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {0x7fffffff, 65535, 65535},
        .sharedMemPerBlock = 48 << 10, .sharedMemPerMultiprocessor = 228 << 10,
        .maxBlocksPerMultiProcessor = 32, .regsPerMultiprocessor = 65536};
    return 0;
}
int cudaDeviceGetPCIBusId(char *out, int size, int device) {
    return strncpy(out, "0000:01:00.0", size), 0;
}

/* Memory: the device's, then as much that is pinned. None is ever given back. */
static char *memory;
static _Atomic size_t used[2];

__attribute__((constructor)) static void reserve(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    memory = mmap(NULL, 2 * MEMORY, PROT_READ | PROT_WRITE, flags, -1, 0);
}
static int allocate(void **out, size_t size, int pinned) {
    size_t start = atomic_fetch_add(&used[pinned], (size + 4095) & ~4095UL);
    *out = memory + pinned * MEMORY + start;
    return start + size > MEMORY ? cudaErrorMemoryAllocation : 0;
}
static enum cudaMemoryType type_of(const char *at) {
    if (at < memory || at >= memory + 2 * MEMORY) return cudaMemoryTypeUnregistered;
    return at < memory + MEMORY ? cudaMemoryTypeDevice : cudaMemoryTypeHost;
}
int cudaMalloc(void **out, size_t size) { return allocate(out, size, 0); }
int cudaHostAlloc(void **out, size_t size, unsigned flags) { return allocate(out, size, 1); }
int cudaFree(void *at) { return at ? cuCtxSynchronize() : 0; }
int cudaMemGetInfo(size_t *left, size_t *total) {
    return *left = MEMORY - used[0], *total = MEMORY, 0;
}
int cudaPointerGetAttributes(struct cudaPointerAttributes *out, void *at) {
    return *out = (struct cudaPointerAttributes){type_of(at), 0, at, at}, 0;
}
int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, Stream *s) {
    memmove(to, from, size);
    pretend_kernel(s);
    return type_of(to) == cudaMemoryTypeUnregistered ? cuStreamSynchronize(s) : 0;
}
int cudaMemcpy(void *to, const void *from, size_t size, int kind) {
    return memmove(to, from, size), cuStreamSynchronize(NULL);
}
int cudaMemsetAsync(void *to, int byte, size_t size, Stream *s) {
    return memset(to, byte, size), pretend_kernel(s), 0;
}

/* Streams and events */
int cudaStreamCreateWithPriority(Stream **out) { return *out = pretend_new_stream(), 0; }
int cudaStreamCreateWithFlags(Stream **out) { return *out = pretend_new_stream(), 0; }
int cudaDeviceGetStreamPriorityRange(int *low, int *high) { return *low = 0, *high = -1, 0; }
int cudaStreamQuery(Stream *s) { return pretend_reached(pretend_mark(s)) ? 0 : cudaErrorNotReady; }
int cudaStreamSynchronize(Stream *s) { return cuStreamSynchronize(s); }
int cudaStreamWaitEvent(Stream *s, Mark *event) { return pretend_wait_for(s, *event), 0; }
int cudaDeviceSynchronize(void) { return cuCtxSynchronize(); }
int cudaEventCreateWithFlags(Mark **out) { return *out = calloc(1, sizeof **out), 0; }
int cudaEventDestroy(Mark *event) { return free(event), 0; }
int cudaEventRecord(Mark *event, Stream *s) { return *event = pretend_mark(s), 0; }
int cudaEventRecordWithFlags(Mark *event, Stream *s) { return *event = pretend_mark(s), 0; }
int cudaEventQuery(Mark *event) { return pretend_reached(*event) ? 0 : cudaErrorNotReady; }
int cudaEventSynchronize(Mark *event) { return cuEventSynchronize(event); }
int cudaEventElapsedTime(float *ms) { return *ms = 1, 0; }

/* Graphs */
SUCCEEDS(cudaGraphDestroy) SUCCEEDS(cudaGraphExecDestroy)
static unsigned long long captures;
int cudaStreamBeginCapture(Stream *s) { return captures++, pretend_begin_capture(), 0; }
int cudaStreamEndCapture(Stream *s, Graph **out) { return *out = pretend_end_capture(), 0; }
int cudaStreamIsCapturing(Stream *s, int *status) { return *status = pretend_is_capturing(), 0; }
int cudaStreamGetCaptureInfo(Stream *s, int *status, unsigned long long *id) {
    if (id) *id = captures;
    return cudaStreamIsCapturing(s, status);
}
int cudaGraphGetNodes(Graph *graph, void *nodes, size_t *count) { return *count = 1, 0; }
int cudaGraphInstantiateWithFlags(Graph **out, Graph *graph) { return *out = graph, 0; }
int cudaGraphLaunch(Graph *graph, Stream *s) { return pretend_replay(graph, s), 0; }

/* Kernels */
static _Thread_local Stream *configured;
int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, Stream *s) {
    return configured = s, 0;
}
int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, Stream **s) {
    return *s = configured, 0;
}
int __cudaGetKernel(void **out, void *function) { return *out = function, 0; }
int __cudaLaunchKernel(void *kernel, dim3 grid, dim3 block, void **args, size_t shared, Stream *s) {
    return pretend_kernel(s), 0;
}
int cudaLaunchKernel(void *kernel, dim3 grid, dim3 block, void **args, size_t shared, Stream *s) {
    return pretend_kernel(s), 0;
}

/* Enough of cuBLAS for a Linear layer of floats. It queues nothing. */
SUCCEEDS(cublasSetStream_v2) SUCCEEDS(cublasSetWorkspace_v2) SUCCEEDS(cublasSetMathMode)
SUCCEEDS(cublasSgemm_v2) SUCCEEDS(cublasDestroy_v2)
int cublasCreate_v2(void **handle) { return *handle = malloc(1), 0; }
