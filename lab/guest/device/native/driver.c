// The calls that only the driver has: contexts, and looking up other calls by name.
#include "stand_in.h"
#include <dlfcn.h>
#include <stdio.h>

EXPORT int cuInit(void) { return device_count() ? SUCCESS : NO_DEVICE; }

EXPORT int cuDeviceGetCount(int *count) {
    *count = device_count();
    return SUCCESS;
}

EXPORT int cuDeviceGet(int *device, int ordinal) {
    *device = ordinal;
    return is_device(ordinal) ? SUCCESS : INVALID_DEVICE;
}

// Each device has one context, whose handle is the device's index plus one.

EXPORT int cuDevicePrimaryCtxRetain(intptr_t *context, int device) {
    *context = device + 1;
    return is_device(device) ? SUCCESS : INVALID_DEVICE;
}

EXPORT int cuCtxGetCurrent(intptr_t *context) {
    *context = current_device() + 1;
    // torch asks this just before it compiles a kernel with NVRTC, which would take a probe seconds.
    if (is_probing()) return stop_at_context_query();
    return is_rerunning() ? lab_unsupported("compile a kernel") : SUCCESS;
}

EXPORT int cuCtxSetCurrent(intptr_t context) { return context ? cudaSetDevice(context - 1) : SUCCESS; }

EXPORT int cuCtxGetDevice(int *device) {
    *device = current_device();
    return SUCCESS;
}

// CUTLASS prints a complaint if this fails, and the descriptor only serves a launch.
EXPORT int cuTensorMapEncodeTiled(void) { return is_probing() ? SUCCESS : lab_unsupported("make a TMA descriptor"); }

NOTHING_TO_DO(cuDevicePrimaryCtxRelease_v2)
NOTHING_TO_DO(cuLogsRegisterCallback)
NOTHING_TO_DO(cuLogsUnregisterCallback)

EXPORT int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
    void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    char revised[128];
    snprintf(revised, sizeof revised, "%s_v2", name);
    // Callers ask for both revisions of this very function, and the first has no `status`.
    bool wants_first_revision = strcmp(name, "cuGetProcAddress") == 0 && version < 12000;
    *function = wants_first_revision ? NULL : dlsym(self, revised);
    if (!*function) *function = dlsym(self, name);
    if (status) *status = *function ? 0 : 1;
    return SUCCESS;
}
ALSO_NAMED(cudaGetDriverEntryPointByVersion, cuGetProcAddress_v2);

EXPORT int cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    cuGetProcAddress_v2(name, function, version, flags, NULL);
    return *function ? SUCCESS : NOT_FOUND;
}

EXPORT int cudaGetDriverEntryPoint(const char *name, void **function, uint64_t flags, int *status) {
    return cuGetProcAddress_v2(name, function, lab_profile.cuda_version, flags, status);
}

// NVIDIA's own libraries, and programs that link the runtime statically, reach the driver through private tables.
EXPORT int cuGetExportTable(void) {
    Dl_info caller;
    const char *path = dladdr(__builtin_return_address(0), &caller) ? caller.dli_fname : "a library";
    char what[400];
    snprintf(what, sizeof what, "run the compiled CUDA code of %s", basename(path));
    return lab_unsupported(what);
}

// torch's profiler carries on with the CPU's events when CUPTI does not start.
enum { CUPTI_NOT_INITIALIZED = 15 };
#define NO_CUPTI(name) EXPORT int name(void) { return CUPTI_NOT_INITIALIZED; }
NO_CUPTI(cuptiActivityDisable)
NO_CUPTI(cuptiActivityEnable)
NO_CUPTI(cuptiActivityEnableCudaEventDeviceTimestamps)
NO_CUPTI(cuptiActivityEnableDriverApi)
NO_CUPTI(cuptiActivityEnableRuntimeApi)
NO_CUPTI(cuptiActivityFlushAll)
NO_CUPTI(cuptiActivityPopExternalCorrelationId)
NO_CUPTI(cuptiActivityPushExternalCorrelationId)
NO_CUPTI(cuptiActivityRegisterCallbacks)
NO_CUPTI(cuptiActivityRegisterTimestampCallback)
NO_CUPTI(cuptiActivitySetAttribute)
NO_CUPTI(cuptiEnableCallback)
NO_CUPTI(cuptiEnableDomain)
NO_CUPTI(cuptiFinalize)
NO_CUPTI(cuptiGetVersion)
NO_CUPTI(cuptiSubscribe)
NO_CUPTI(cuptiSubscribe_v2)
NO_CUPTI(cuptiUnsubscribe)
