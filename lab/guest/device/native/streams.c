// Streams and events. Work is done at once, so a stream matters only while it is being captured.
#include "stand_in.h"
#include <stdlib.h>
#include <time.h>

enum { DISABLE_TIMING = 2, EXTERNAL = 1 };

EXPORT int cudaStreamCreateWithPriority(struct stream **stream, unsigned flags, int priority) {
    if (!start_cuda()) return fail(NOT_INITIALIZED);
    *stream = malloc(sizeof **stream);
    **stream = (struct stream){.priority = priority};
    return SUCCESS;
}

EXPORT int cudaStreamCreate(struct stream **stream) { return cudaStreamCreateWithPriority(stream, 0, 0); }
ALSO_NAMED(cudaStreamCreateWithFlags, cudaStreamCreate);
ALSO_NAMED(cuStreamCreate, cudaStreamCreate);
NOTHING_TO_DO(cudaStreamDestroy)
NOTHING_TO_DO(cuStreamDestroy_v2)

EXPORT int cudaStreamGetPriority(struct stream *stream, int *priority) {
    *priority = is_created(stream) ? stream->priority : 0;
    return SUCCESS;
}

EXPORT int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
    *least = 0;
    *greatest = -5;
    return SUCCESS;
}

// Waiting

static int finish_waiting(void) {
    if (!start_cuda()) return fail(NOT_INITIALIZED);
    return is_probing() ? stop_probe() : SUCCESS;
}

EXPORT int cudaStreamSynchronize(struct stream *stream) {
    int error = refuse_in_capture(lab_capture_of(stream), CAPTURE_UNSUPPORTED) ?: lab_refuse_unsafe_call();
    return error ?: finish_waiting();
}
ALSO_NAMED(cudaStreamQuery, cudaStreamSynchronize);
ALSO_NAMED(cuStreamSynchronize, cudaStreamSynchronize);

EXPORT int cudaDeviceSynchronize(void) { return refuse_in_captures(true) ?: finish_waiting(); }
ALSO_NAMED(cuCtxSynchronize, cudaDeviceSynchronize);

EXPORT int cudaLaunchHostFunc(struct stream *stream, void (*function)(void *), void *data) {
    if (lab_capture_of(stream)) return lab_unsupported("capture a call of cudaLaunchHostFunc in a graph");
    function(data);
    return SUCCESS;
}

// Events

EXPORT int cudaEventCreateWithFlags(struct event **event, unsigned flags) {
    if (!start_cuda()) return fail(NOT_INITIALIZED);
    *event = malloc(sizeof **event);
    **event = (struct event){.is_timed = !(flags & DISABLE_TIMING)};
    return SUCCESS;
}

EXPORT int cudaEventCreate(struct event **event) { return cudaEventCreateWithFlags(event, 0); }

EXPORT int cudaEventDestroy(struct event *event) {
    free(event);
    return SUCCESS;
}

EXPORT int cudaEventRecordWithFlags(struct event *event, struct stream *stream, unsigned flags) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->milliseconds = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    event->was_recorded = true;
    record_in_capture(event, flags & EXTERNAL ? NULL : stream);
    return SUCCESS;
}

EXPORT int cudaEventRecord(struct event *event, struct stream *stream) {
    return cudaEventRecordWithFlags(event, stream, 0);
}

EXPORT int cudaEventQuery(struct event *event) {
    return refuse_in_capture(event->capture, CAPTURED_EVENT) ?: lab_refuse_unsafe_call();
}
ALSO_NAMED(cudaEventSynchronize, cudaEventQuery);

EXPORT int cudaEventElapsedTime(float *milliseconds, struct event *start, struct event *end) {
    if (!start->is_timed || !end->is_timed || !start->was_recorded || !end->was_recorded) return fail(INVALID_HANDLE);
    *milliseconds = end->milliseconds - start->milliseconds;
    return SUCCESS;
}
ALSO_NAMED(cudaEventElapsedTime_v2, cudaEventElapsedTime);

EXPORT int cudaStreamWaitEvent(struct stream *stream, struct event *event, unsigned flags) {
    return flags & EXTERNAL ? SUCCESS : wait_in_capture(stream, event);
}
