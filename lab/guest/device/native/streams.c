// Streams, events and graphs. Work is done at once, so a stream matters only while it is being captured.
#include "stand_in.h"
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

enum { NOT_CAPTURING, CAPTURING, INVALIDATED };
enum { DISABLE_TIMING = 2, EXTERNAL = 1 };

struct stream {
    int priority;
    // The number of the capture that the stream is in, or 0. It also serves as the handle of the resulting graph.
    uint64_t capture;
    bool is_invalidated;
    struct stream *next;
};

struct event {
    bool is_timed, was_recorded;
    double milliseconds;
    uint64_t capture;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct stream *streams;
static _Atomic uint64_t last_capture;

EXPORT _Atomic int lab_open_captures;
// Runs what was recorded, and returns an error code.
EXPORT int (*lab_on_replay)(uint64_t graph, struct stream *stream);

// The handles 0, 1 and 2 stand for the default streams.
static bool is_created(struct stream *stream) { return (uintptr_t)stream > 2; }

uint64_t lab_capture_of(struct stream *stream) {
    return lab_open_captures && is_created(stream) ? stream->capture : 0;
}

EXPORT int cudaStreamCreateWithPriority(struct stream **stream, unsigned flags, int priority) {
    if (!start_cuda()) return fail(NOT_INITIALIZED);
    *stream = malloc(sizeof **stream);
    pthread_mutex_lock(&lock);
    **stream = (struct stream){.priority = priority, .next = streams};
    streams = *stream;
    pthread_mutex_unlock(&lock);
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

// Spoils one capture, or all of them if `capture` is 0.
static int invalidate(uint64_t capture, int error) {
    for (struct stream *stream = streams; stream; stream = stream->next)
        if (stream->capture && (!capture || stream->capture == capture)) stream->is_invalidated = true;
    return fail(error);
}

static int finish_waiting(void) {
    if (!start_cuda()) return fail(NOT_INITIALIZED);
    return is_probing() ? stop_probe() : SUCCESS;
}

EXPORT int cudaStreamSynchronize(struct stream *stream) {
    return lab_capture_of(stream) ? invalidate(stream->capture, CAPTURE_UNSUPPORTED) : finish_waiting();
}
ALSO_NAMED(cudaStreamQuery, cudaStreamSynchronize);
ALSO_NAMED(cuStreamSynchronize, cudaStreamSynchronize);

EXPORT int cudaDeviceSynchronize(void) {
    return lab_open_captures ? invalidate(0, CAPTURE_UNSUPPORTED) : finish_waiting();
}
ALSO_NAMED(cuCtxSynchronize, cudaDeviceSynchronize);

EXPORT int cudaLaunchHostFunc(struct stream *stream, void (*function)(void *), void *data) {
    if (lab_capture_of(stream)) return lab_unsupported("capture a call of cudaLaunchHostFunc in a graph");
    function(data);
    return SUCCESS;
}

// Events

static bool is_open(uint64_t capture) {
    for (struct stream *stream = streams; stream && capture; stream = stream->next)
        if (stream->capture == capture) return true;
    return false;
}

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
    event->capture = flags & EXTERNAL ? 0 : lab_capture_of(stream);
    return SUCCESS;
}

EXPORT int cudaEventRecord(struct event *event, struct stream *stream) {
    return cudaEventRecordWithFlags(event, stream, 0);
}

EXPORT int cudaEventQuery(struct event *event) {
    return is_open(event->capture) ? invalidate(event->capture, CAPTURED_EVENT) : SUCCESS;
}
ALSO_NAMED(cudaEventSynchronize, cudaEventQuery);

EXPORT int cudaEventElapsedTime(float *milliseconds, struct event *start, struct event *end) {
    if (!start->is_timed || !end->is_timed || !start->was_recorded || !end->was_recorded) return fail(INVALID_HANDLE);
    *milliseconds = end->milliseconds - start->milliseconds;
    return SUCCESS;
}
ALSO_NAMED(cudaEventElapsedTime_v2, cudaEventElapsedTime);

// A stream that waits for a captured event joins the capture.
EXPORT int cudaStreamWaitEvent(struct stream *stream, struct event *event) {
    if (!is_open(event->capture)) return SUCCESS;
    if (!is_created(stream)) return lab_unsupported("make the default stream wait for a stream that is being captured");
    stream->capture = event->capture;
    return SUCCESS;
}

// Graphs

EXPORT int cudaStreamBeginCapture(struct stream *stream) {
    if (!is_created(stream)) return fail(CAPTURE_UNSUPPORTED);
    if (stream->capture) return fail(ILLEGAL_STATE);
    stream->capture = ++last_capture;
    lab_open_captures++;
    return SUCCESS;
}

EXPORT int cudaStreamEndCapture(struct stream *origin, uint64_t *graph) {
    uint64_t capture = lab_capture_of(origin);
    if (!capture) return fail(ILLEGAL_STATE);
    *graph = origin->is_invalidated ? 0 : capture;
    for (struct stream *stream = streams; stream; stream = stream->next) {
        if (stream->capture != capture) continue;
        stream->capture = 0;
        stream->is_invalidated = false;
    }
    lab_open_captures--;
    return *graph ? SUCCESS : fail(CAPTURE_INVALIDATED);
}

EXPORT int cudaStreamIsCapturing(struct stream *stream, int *status) {
    if (!lab_capture_of(stream)) *status = NOT_CAPTURING;
    else *status = stream->is_invalidated ? INVALIDATED : CAPTURING;
    return SUCCESS;
}
ALSO_NAMED(cuStreamIsCapturing, cudaStreamIsCapturing);

EXPORT int cudaStreamGetCaptureInfo_v3(struct stream *stream, int *status, uint64_t *id, uint64_t *graph,
                                       void **dependencies, void **edges, size_t *dependency_count) {
    if (id) *id = lab_capture_of(stream);
    if (graph) *graph = lab_capture_of(stream);
    if (dependencies) *dependencies = NULL;
    if (edges) *edges = NULL;
    if (dependency_count) *dependency_count = 0;
    return cudaStreamIsCapturing(stream, status);
}
// Its name in CUDA 13.
ALSO_NAMED(cudaStreamGetCaptureInfo, cudaStreamGetCaptureInfo_v3);

EXPORT int cudaStreamGetCaptureInfo_v2(struct stream *stream, int *status, uint64_t *id, uint64_t *graph,
                                       void **dependencies, size_t *dependency_count) {
    return cudaStreamGetCaptureInfo_v3(stream, status, id, graph, dependencies, NULL, dependency_count);
}

// torch counts the nodes only to warn about an empty graph.
EXPORT int cudaGraphGetNodes(uint64_t graph, void *nodes, size_t *count) {
    if (nodes) return lab_unsupported("list the nodes of a graph");
    *count = 1;
    return SUCCESS;
}

EXPORT int cudaGraphInstantiate(uint64_t *executable, uint64_t graph) {
    *executable = graph;
    return SUCCESS;
}
ALSO_NAMED(cudaGraphInstantiateWithFlags, cudaGraphInstantiate);

EXPORT int cudaGraphLaunch(uint64_t executable, struct stream *stream) {
    if (!lab_on_replay) return lab_unsupported("replay a graph that torch did not capture");
    int error = lab_on_replay(executable, stream);
    return error ? fail(error) : SUCCESS;
}

NOTHING_TO_DO(cudaGraphUpload)
NOTHING_TO_DO(cudaGraphDestroy)
NOTHING_TO_DO(cudaGraphExecDestroy)
NOTHING_TO_DO(cudaThreadExchangeStreamCaptureMode)
