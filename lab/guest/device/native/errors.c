// Errors, the reporting of unsupported calls, and probes.
//
// A probe runs torch's real host code for an operator, to learn which errors a card would raise. During one, launches
// and writes succeed without any effect. A call that needs a result from the device stops the probe.
// In a rerun, the same code sees true values, and its first unsupported call stops it without being reported.
#include "stand_in.h"

static __thread int last_error;
static __thread enum { OFF, RUNNING, STOPPED_AT_CONTEXT_QUERY, STOPPED } probe, rerun;
static __thread bool has_probe_waited;

EXPORT void (*lab_on_unsupported)(const char *what);

int fail(int error) { return last_error = error; }

EXPORT int cudaPeekAtLastError(void) { return last_error; }

EXPORT int cudaGetLastError(void) {
    int error = last_error;
    last_error = SUCCESS;
    return error;
}

bool is_probing(void) { return probe != OFF; }

EXPORT void lab_begin_probe(void) {
    probe = RUNNING;
    has_probe_waited = false;
}

int stop_probe(void) {
    probe = STOPPED;
    return NOT_SUPPORTED;
}

int stop_probe_at_a_wait(void) {
    has_probe_waited = true;
    return stop_probe();
}

EXPORT bool lab_has_probe_waited(void) { return has_probe_waited; }

int stop_at_context_query(void) {
    if (probe == RUNNING) probe = STOPPED_AT_CONTEXT_QUERY;
    return NOT_SUPPORTED;
}

// torch also asks for the context before it takes cuBLAS's handle, and there it ignores the error.
void resume_after_context_query(void) {
    if (probe == STOPPED_AT_CONTEXT_QUERY) probe = RUNNING;
}

// Returns whether the stand-in stopped the probe. If it did not, any error was torch's own.
EXPORT bool lab_end_probe(void) {
    bool was_stopped = probe > RUNNING;
    probe = OFF;
    last_error = SUCCESS;
    return was_stopped;
}

EXPORT void lab_begin_rerun(void) { rerun = RUNNING; }

bool is_rerunning(void) { return rerun != OFF; }

// Returns whether the rerun met an unsupported call.
EXPORT bool lab_end_rerun(void) {
    bool was_stopped = rerun == STOPPED;
    rerun = OFF;
    last_error = SUCCESS;
    return was_stopped;
}

int lab_unsupported(const char *what) {
    if (is_probing()) stop_probe();
    else if (is_rerunning()) rerun = STOPPED;
    else if (lab_on_unsupported) lab_on_unsupported(what);
    return NOT_SUPPORTED;
}

static const struct description {
    int error;
    const char *name, *text;
} descriptions[] = {
    {SUCCESS, "cudaSuccess", "no error"},
    {INVALID_VALUE, "cudaErrorInvalidValue", "invalid argument"},
    {OUT_OF_MEMORY, "cudaErrorMemoryAllocation", "out of memory"},
    {NOT_INITIALIZED, "cudaErrorInitializationError", "initialization error"},
    {INVALID_CONFIGURATION, "cudaErrorInvalidConfiguration", "invalid configuration argument"},
    {13, "cudaErrorInvalidSymbol", "invalid device symbol"},
    {209, "cudaErrorNoKernelImageForDevice", "no kernel image is available for execution on the device"},
    {701, "cudaErrorLaunchOutOfResources", "too many resources requested for launch"},
    {NO_DEVICE, "cudaErrorNoDevice", "no CUDA-capable device is detected"},
    {INVALID_DEVICE, "cudaErrorInvalidDevice", "invalid device ordinal"},
    {INVALID_HANDLE, "cudaErrorInvalidResourceHandle", "invalid resource handle"},
    {ILLEGAL_STATE, "cudaErrorIllegalState", "the operation cannot be performed in the present state"},
    {NOT_FOUND, "cudaErrorSymbolNotFound", "named symbol not found"},
    {NOT_READY, "cudaErrorNotReady", "device not ready"},
    {NOT_SUPPORTED, "cudaErrorNotSupported", "the virtual GPU does not support this call"},
    {CAPTURE_UNSUPPORTED, "cudaErrorStreamCaptureUnsupported", "operation not permitted when stream is capturing"},
    {CAPTURE_INVALIDATED, "cudaErrorStreamCaptureInvalidated",
     "operation failed due to a previous error during capture"},
    {CAPTURE_MERGE, "cudaErrorStreamCaptureMerge", "operation would result in a merge of separate capture sequences"},
    {CAPTURE_UNMATCHED, "cudaErrorStreamCaptureUnmatched", "capture was not ended in the same stream as it began"},
    {CAPTURE_UNJOINED, "cudaErrorStreamCaptureUnjoined", "capturing stream has unjoined work"},
    {CAPTURE_ISOLATION, "cudaErrorStreamCaptureIsolation", "dependency created on uncaptured work in another stream"},
    {CAPTURE_IMPLICIT, "cudaErrorStreamCaptureImplicit",
     "operation would make the legacy stream depend on a capturing blocking stream"},
    {CAPTURE_WRONG_THREAD, "cudaErrorStreamCaptureWrongThread",
     "attempt to terminate a thread-local capture sequence from another thread"},
    {PEER_ACCESS_UNSUPPORTED, "cudaErrorPeerAccessUnsupported",
     "peer access is not supported between these two devices"},
    {PEER_ACCESS_ALREADY_ENABLED, "cudaErrorPeerAccessAlreadyEnabled", "peer access is already enabled"},
    {CAPTURED_EVENT, "cudaErrorCapturedEvent",
     "operation not permitted on an event last recorded in a capturing stream"},
};

static struct description describe(int error) {
    for (size_t i = 0; i < sizeof descriptions / sizeof *descriptions; i++)
        if (descriptions[i].error == error) return descriptions[i];
    return (struct description){error, "cudaErrorUnknown", "unknown error"};
}

EXPORT const char *cudaGetErrorName(int error) { return describe(error).name; }
EXPORT const char *cudaGetErrorString(int error) { return describe(error).text; }

EXPORT int cuGetErrorName(int error, const char **name) {
    *name = describe(error).name;
    return SUCCESS;
}

EXPORT int cuGetErrorString(int error, const char **text) {
    *text = describe(error).text;
    return SUCCESS;
}
