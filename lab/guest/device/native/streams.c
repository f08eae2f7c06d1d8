// Streams and events. Work is done at once, so they matter only to captures and to the order that finds races.
#include "stand_in.h"
#include <stdlib.h>

enum { NON_BLOCKING = 1, DISABLE_TIMING = 2, EXTERNAL = 1 };

bool has_external_waits;

EXPORT int cudaStreamCreateWithPriority(struct stream **stream, unsigned flags, int priority) {
    if (!start_cuda()) return fail(NOT_INITIALIZED);
    *stream = malloc(sizeof **stream);
    **stream =
        (struct stream){.priority = priority, .device = current_device(), .is_blocking = !(flags & NON_BLOCKING)};
    return SUCCESS;
}

EXPORT int cudaStreamCreate(struct stream **stream) { return cudaStreamCreateWithPriority(stream, 0, 0); }

EXPORT int cudaStreamCreateWithFlags(struct stream **stream, unsigned flags) {
    return cudaStreamCreateWithPriority(stream, flags, 0);
}
ALSO_NAMED(cuStreamCreate, cudaStreamCreateWithFlags);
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

static int begin_waiting(int refusal) {
    if (refusal) return refusal;
    if (!start_cuda()) return fail(NOT_INITIALIZED);
    return is_probing() ? stop_probe_at_a_wait() : SUCCESS;
}

static int begin_waiting_for(struct stream *stream) {
    return begin_waiting(refuse_in_capture(lab_capture_of(stream), CAPTURE_UNSUPPORTED) ?: lab_refuse_unsafe_call());
}

EXPORT int cudaStreamSynchronize(struct stream *stream) {
    int error = begin_waiting_for(stream);
    if (!error) host_waits_for_stream(stream);
    return error;
}
ALSO_NAMED(cuStreamSynchronize, cudaStreamSynchronize);

EXPORT int cudaStreamQuery(struct stream *stream) {
    struct clock clock = {0};
    take_clock(&clock, stream);
    int error = begin_waiting_for(stream) ?: is_asleep(&clock) ? NOT_READY : SUCCESS;
    if (!error) host_waits_for_clock(&clock);
    clear(&clock);
    return error;
}

EXPORT int cudaDeviceSynchronize(void) {
    int error = begin_waiting(refuse_in_captures(true));
    if (!error) host_waits_for_device();
    return error;
}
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
    clear(&event->clock);
    free(event);
    return SUCCESS;
}

static int record(struct event *event, struct stream *stream, unsigned flags, void *caller) {
    take_clock(&event->clock, stream);
    if (is_an_allocator(caller)) hold_next_freed_block_until(&event->clock);
    event->milliseconds = finishing_time(&event->clock);
    event->was_recorded = true;
    event->is_recorded_by_a_graph = flags & EXTERNAL && lab_capture_of(stream);
    record_in_capture(event, flags & EXTERNAL ? NULL : stream);
    return SUCCESS;
}

EXPORT int cudaEventRecordWithFlags(struct event *event, struct stream *stream, unsigned flags) {
    return record(event, stream, flags, __builtin_return_address(0));
}

EXPORT int cudaEventRecord(struct event *event, struct stream *stream) {
    return record(event, stream, 0, __builtin_return_address(0));
}

static int refuse_to_wait_for(struct event *event) {
    return refuse_in_capture(event->capture, CAPTURED_EVENT) ?: lab_refuse_unsafe_call();
}

EXPORT int cudaEventSynchronize(struct event *event) {
    int error = refuse_to_wait_for(event);
    if (error) return error;
    if (event->is_recorded_by_a_graph) host_waits_for_device();
    else host_waits_for_clock(&event->clock);
    return SUCCESS;
}

// An allocator's question orders nothing for the script, which goes on in the same way whatever the answer is.
EXPORT int cudaEventQuery(struct event *event) {
    int error = refuse_to_wait_for(event) ?: is_asleep(&event->clock) ? NOT_READY : SUCCESS;
    return error || is_an_allocator(__builtin_return_address(0)) ? error : cudaEventSynchronize(event);
}

EXPORT int cudaEventElapsedTime(float *milliseconds, struct event *start, struct event *end) {
    if (!start->is_timed || !end->is_timed || !start->was_recorded || !end->was_recorded) return fail(INVALID_HANDLE);
    *milliseconds = end->milliseconds - start->milliseconds;
    return SUCCESS;
}
ALSO_NAMED(cudaEventElapsedTime_v2, cudaEventElapsedTime);

EXPORT int cudaStreamWaitEvent(struct stream *stream, struct event *event, unsigned flags) {
    if (event->is_recorded_by_a_graph) stream_waits_for_everything(stream);
    else stream_waits_for_clock(stream, &event->clock);
    if (flags & EXTERNAL && lab_capture_of(stream)) has_external_waits = true;
    return flags & EXTERNAL ? SUCCESS : wait_in_capture(stream, event);
}
