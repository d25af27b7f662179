/* A stand-in for NVIDIA's driver library, so that the real cuda-bindings and pycuda can run without a card.
   Work happens at once, in host memory. It counts what is held, and refuses calls made with no context. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OK = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
int held, retained, depth;
static int primary;

#define IN_CONTEXT if (!depth) return INVALID_CONTEXT

static int make(void **thing, size_t size) {
    IN_CONTEXT;
    if (!size) return INVALID_VALUE;
    if (size >> 33) return OUT_OF_MEMORY;
    *thing = calloc(1, size);
    held++;
    return OK;
}
static int drop(void *thing) { IN_CONTEXT; free(thing); held--; return OK; }
static int copy(void *to, void *from, size_t size, void *stream) {
    IN_CONTEXT;
    if (!stream) return INVALID_VALUE;
    memcpy(to, from, size);
    return OK;
}
static int use(void *thing) { IN_CONTEXT; return thing ? OK : INVALID_VALUE; }

int cuInit(unsigned flags) { return OK; }
int cuDriverGetVersion(int *version) { *version = 13000; return OK; }
int cuGetErrorString(int error, const char **text) { *text = error == 2 ? "out of memory" : "invalid"; return OK; }
int cuDeviceGetCount(int *count) { *count = 1; return OK; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return OK; }
int cuDeviceGetPCIBusId(char *text, int length, int device) { snprintf(text, length, "0000:01:00.0"); return OK; }
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &primary; retained++; return OK; }
int cuDevicePrimaryCtxRelease_v2(int device) { retained--; return OK; }
int cuCtxDetach(void *context) { IN_CONTEXT; retained--; depth--; return OK; }
int cuCtxPushCurrent_v2(void *context) { if (context != &primary) return INVALID_CONTEXT; depth++; return OK; }
int cuCtxPopCurrent_v2(void **context) { IN_CONTEXT; if (context) *context = &primary; depth--; return OK; }
int cuMemGetInfo_v2(size_t *spare, size_t *total) { IN_CONTEXT; *spare = 1UL << 32; *total = 1UL << 33; return OK; }
int cuMemAlloc_v2(void **memory, size_t size) { return make(memory, size); }
int cuMemHostAlloc(void **memory, size_t size, unsigned flags) { return make(memory, size); }
int cuStreamCreate(void **stream, unsigned flags) { return flags == 1 ? make(stream, 1) : INVALID_VALUE; }
int cuEventCreate(void **event, unsigned flags) { return flags == 1 ? make(event, sizeof(float)) : INVALID_VALUE; }
int cuMemFree_v2(void *memory) { return drop(memory); }
int cuMemFreeHost(void *memory) { return drop(memory); }
int cuStreamDestroy_v2(void *stream) { return drop(stream); }
int cuEventDestroy_v2(void *event) { return drop(event); }
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t size, void *stream) { return copy(to, from, size, stream); }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t size, void *stream) { return copy(to, from, size, stream); }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t size, void *stream) { return copy(to, from, size, stream); }
int cuStreamSynchronize(void *stream) { return use(stream); }
int cuStreamWaitEvent(void *stream, void *event, unsigned flags) { return event ? use(stream) : INVALID_VALUE; }
int cuEventRecord(float *event, void *stream) { static float clock; *event = ++clock; return use(stream); }
int cuEventSynchronize(void *event) { return use(event); }
int cuEventElapsedTime(float *ms, float *start, float *end) { IN_CONTEXT; *ms = *end - *start; return OK; }

/* cuda-bindings finds every function through this one, by its name without a version. */
int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, int *status) {
    char versioned[200];
    void *self = dlopen("libcuda.so.1", RTLD_NOW);
    snprintf(versioned, sizeof versioned, "%s_v2", name);
    if (!(*function = dlsym(self, versioned))) *function = dlsym(self, name);
    return *function ? OK : NOT_FOUND;
}
