// The capture of graphs, with CUDA's rules for it. Every change of a capture's state is made here.
//
// A capture is open from its beginning to its end, and once it is invalidated it can only end with an error. Streams
// join it by waiting for one of its events. Each counts the nodes of every member that its next node would depend on.
#include "stand_in.h"
#include <pthread.h>
#include <stdlib.h>

enum { NOT_CAPTURING, CAPTURING, INVALIDATED };
enum { GLOBAL, THREAD_LOCAL, RELAXED };

struct capture {
    // It also serves as the handle of the resulting graph.
    uint64_t number;
    int mode, size;
    bool is_invalidated;
    pthread_t thread;
    // The first is the stream on which it began.
    struct stream *members[MOST_CAPTURED_STREAMS];
    struct dependencies dependencies[MOST_CAPTURED_STREAMS];
    struct capture *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct capture *open_captures;
static uint64_t last_number, last_empty_graph;
static __thread int thread_mode = GLOBAL;

EXPORT _Atomic int lab_open_captures;
// Runs what was recorded, and returns an error code.
EXPORT int (*lab_on_replay)(uint64_t graph, struct stream *stream);

static int unlock_and_return(int error) {
    pthread_mutex_unlock(&lock);
    return error ? fail(error) : SUCCESS;
}

static struct capture *numbered(uint64_t number) {
    struct capture *capture = open_captures;
    while (capture && capture->number != number) capture = capture->next;
    return capture;
}

static int invalidate(struct capture *capture, int error) {
    if (!capture) return SUCCESS;
    capture->is_invalidated = true;
    return error;
}

static void join(struct capture *capture, struct stream *stream) {
    stream->capture = capture->number;
    stream->place_in_capture = capture->size;
    capture->members[capture->size++] = stream;
}

uint64_t lab_capture_of(struct stream *stream) {
    return lab_open_captures && is_created(stream) ? stream->capture : 0;
}

EXPORT int cudaStreamBeginCapture(struct stream *stream, int mode) {
    if (!is_created(stream)) return fail(CAPTURE_UNSUPPORTED);
    pthread_mutex_lock(&lock);
    if (stream->capture) return unlock_and_return(ILLEGAL_STATE);
    struct capture *capture = calloc(1, sizeof *capture);
    capture->number = ++last_number;
    capture->mode = mode;
    capture->thread = pthread_self();
    capture->next = open_captures;
    join(open_captures = capture, stream);
    lab_open_captures++;
    return unlock_and_return(SUCCESS);
}

// Counts a piece of work that is recorded on the stream. Returns the number of its capture, or 0 if it has none.
EXPORT uint64_t lab_add_node(struct stream *stream) {
    pthread_mutex_lock(&lock);
    struct capture *capture = numbered(lab_capture_of(stream));
    if (capture) capture->dependencies[stream->place_in_capture].nodes[stream->place_in_capture]++;
    pthread_mutex_unlock(&lock);
    return lab_capture_of(stream);
}

static int error_at_the_end(struct capture *capture) {
    if (capture->is_invalidated) return CAPTURE_INVALIDATED;
    if (capture->mode != RELAXED && !pthread_equal(capture->thread, pthread_self())) return CAPTURE_WRONG_THREAD;
    for (int i = 1; i < capture->size; i++)
        if (capture->dependencies[0].nodes[i] < capture->dependencies[i].nodes[i]) return CAPTURE_UNJOINED;
    return SUCCESS;
}

EXPORT int cudaStreamEndCapture(struct stream *stream, uint64_t *graph) {
    *graph = 0;
    pthread_mutex_lock(&lock);
    struct capture *capture = numbered(lab_capture_of(stream)), **link = &open_captures;
    if (!capture) return unlock_and_return(ILLEGAL_STATE);
    if (stream != capture->members[0]) return unlock_and_return(invalidate(capture, CAPTURE_UNMATCHED));
    int error = error_at_the_end(capture);
    if (!error) *graph = capture->number;
    if (!memcmp(&capture->dependencies[0], &(struct dependencies){0}, sizeof(struct dependencies)))
        last_empty_graph = capture->number;
    for (int i = 0; i < capture->size; i++) capture->members[i]->capture = 0;
    while (*link != capture) link = &(*link)->next;
    *link = capture->next;
    free(capture);
    lab_open_captures--;
    return unlock_and_return(error);
}

void record_in_capture(struct event *event, struct stream *stream) {
    pthread_mutex_lock(&lock);
    struct capture *capture = numbered(lab_capture_of(stream));
    event->capture = capture ? capture->number : 0;
    if (capture) event->dependencies = capture->dependencies[stream->place_in_capture];
    pthread_mutex_unlock(&lock);
}

int wait_in_capture(struct stream *stream, struct event *event) {
    pthread_mutex_lock(&lock);
    struct capture *own = numbered(lab_capture_of(stream)), *other = numbered(event->capture);
    if (!other) return unlock_and_return(event->was_recorded ? invalidate(own, CAPTURE_ISOLATION) : SUCCESS);
    if (!is_created(stream)) return unlock_and_return(invalidate(other, CAPTURE_IMPLICIT));
    if (own && own != other) return unlock_and_return(invalidate(own, invalidate(other, CAPTURE_MERGE)));
    if (!own && other->size == MOST_CAPTURED_STREAMS) {
        pthread_mutex_unlock(&lock);
        return fail(lab_unsupported("capture so many streams in one graph"));
    }
    if (!own) join(other, stream);
    uint32_t *nodes = other->dependencies[stream->place_in_capture].nodes;
    for (int i = 0; i < other->size; i++)
        if (nodes[i] < event->dependencies.nodes[i]) nodes[i] = event->dependencies.nodes[i];
    return unlock_and_return(SUCCESS);
}

int refuse_in_capture(uint64_t number, int error) {
    if (!number) return SUCCESS;
    pthread_mutex_lock(&lock);
    return unlock_and_return(invalidate(numbered(number), error));
}

// A capture forbids its own thread the calls that may synchronise, and in the global mode it forbids them to others.
static bool forbids_this_thread(struct capture *capture) {
    if (thread_mode == RELAXED || capture->mode == RELAXED) return false;
    return pthread_equal(capture->thread, pthread_self()) || (capture->mode == GLOBAL && thread_mode == GLOBAL);
}

int refuse_in_captures(bool whatever_the_mode) {
    if (!lab_open_captures) return SUCCESS;
    int error = SUCCESS;
    pthread_mutex_lock(&lock);
    for (struct capture *capture = open_captures; capture; capture = capture->next)
        if (whatever_the_mode || forbids_this_thread(capture)) error = invalidate(capture, CAPTURE_UNSUPPORTED);
    return unlock_and_return(error);
}

EXPORT int lab_refuse_unsafe_call(void) { return refuse_in_captures(false); }

EXPORT int cudaThreadExchangeStreamCaptureMode(int *mode) {
    int earlier = thread_mode;
    thread_mode = *mode;
    *mode = earlier;
    return SUCCESS;
}
ALSO_NAMED(cuThreadExchangeStreamCaptureMode, cudaThreadExchangeStreamCaptureMode);

EXPORT int cudaStreamIsCapturing(struct stream *stream, int *status) {
    pthread_mutex_lock(&lock);
    struct capture *capture = numbered(lab_capture_of(stream));
    *status = !capture ? NOT_CAPTURING : capture->is_invalidated ? INVALIDATED : CAPTURING;
    return unlock_and_return(SUCCESS);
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
    *count = graph != last_empty_graph;
    return SUCCESS;
}

EXPORT int cudaGraphInstantiate(uint64_t *executable, uint64_t graph) {
    *executable = graph;
    return SUCCESS;
}
ALSO_NAMED(cudaGraphInstantiateWithFlags, cudaGraphInstantiate);

EXPORT int cudaGraphLaunch(uint64_t executable, struct stream *stream) {
    if (!lab_on_replay) return lab_unsupported("replay a graph that torch did not capture");
    if (has_external_waits) stream_waits_for_everything(stream);
    int error = lab_on_replay(executable, stream);
    return error ? fail(error) : SUCCESS;
}

NOTHING_TO_DO(cudaGraphUpload)
NOTHING_TO_DO(cudaGraphDestroy)
NOTHING_TO_DO(cudaGraphExecDestroy)
