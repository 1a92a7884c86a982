/* Stands in for NVIDIA's libraries where there is no GPU. Built as libcudart, it waits as CUDA does
   by default: it spins, in and out of several functions. Built as libnvidia-ml, it has one GPU,
   which the process in GPU_PID uses, and which behaves as GPU_STATE says. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7, GPU_IS_LOST = 15 };

static double milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void relax(void) {
    for (volatile int spins = 0; spins < 2000; spins++) {}
    sched_yield();
}

/* In place of a stream, how long its work takes. Negative is for ever. */
int cudaStreamSynchronize(int duration) {
    double start = milliseconds();
    while (duration < 0 || milliseconds() - start < duration) relax();
    return SUCCESS;
}

static int is(const char *state) { return getenv("GPU_STATE") && !strcmp(getenv("GPU_STATE"), state); }

int nvmlInitWithFlags(unsigned flags) {
    while (is("hanging")) pause();
    return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, SUCCESS; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) {
    static int gpu;
    return *device = &gpu, is("lost") ? GPU_IS_LOST : SUCCESS;
}

int nvmlDeviceGetName(void *device, char *name, unsigned size) {
    return strcpy(name, "Stand-in"), SUCCESS;
}

int nvmlDeviceGetUtilizationRates(void *device, unsigned rates[2]) {
    return rates[0] = 100, rates[1] = 0, SUCCESS;
}

int nvmlDeviceGetTotalEccErrors(void *device, int type, int counter, unsigned long long *count) {
    return NOT_SUPPORTED;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, unsigned *first_pid) {
    *count = 1;
    if (!first_pid) return INSUFFICIENT_SIZE;
    return *first_pid = atoi(getenv("GPU_PID")), SUCCESS;
}
