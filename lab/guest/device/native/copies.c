// Copying and filling memory. In a probe neither has any effect.
#include "stand_in.h"

enum { HOST_TO_HOST = 0, DEVICE_TO_HOST = 2, DEVICE_TO_DEVICE = 3, ANY_DIRECTION = 4 };

// Checks a copy and makes it, or a fill if `value` is not negative. It returns an error code.
EXPORT int (*lab_on_copy)(void *to, const void *from, int value, size_t bytes, struct stream *stream);

static int copy_or_fill(void *to, const void *from, int value, size_t bytes, struct stream *stream) {
    if (!bytes) return SUCCESS;
    if (lab_on_copy) {
        int error = lab_on_copy(to, from, value, bytes, stream);
        return error ? fail(error) : SUCCESS;
    }
    if (value < 0) memmove(to, from, bytes);
    else memset(to, value, bytes);
    return SUCCESS;
}

EXPORT int cudaMemcpyAsync(void *to, const void *from, size_t bytes, int direction, struct stream *stream) {
    if (!start_cuda()) return fail(NOT_INITIALIZED);
    if (is_probing()) {
        bool host_reads_it = direction == DEVICE_TO_HOST || direction == HOST_TO_HOST || direction == ANY_DIRECTION;
        // In a capture the host can only read it after a wait, and that wait is an error worth finding.
        return host_reads_it && !lab_capture_of(stream) ? stop_probe_at_a_wait() : SUCCESS;
    }
    if (lab_capture_of(stream)) {
        // This is how torch reads one number. The wait that follows fails, as on a card.
        if (direction == DEVICE_TO_HOST && bytes <= 16) return SUCCESS;
        if (direction != DEVICE_TO_DEVICE) return lab_unsupported("capture a call of cudaMemcpyAsync in a graph");
    }
    return copy_or_fill(to, from, -1, bytes, stream);
}

EXPORT int cudaMemcpy(void *to, const void *from, size_t bytes, int direction) {
    int error = cudaMemcpyAsync(to, from, bytes, direction, NULL);
    if (!error && direction != DEVICE_TO_DEVICE) host_waits_for_stream(NULL);
    return error;
}

EXPORT int cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device, size_t bytes,
                               struct stream *stream) {
    return cudaMemcpyAsync(to, from, bytes, DEVICE_TO_DEVICE, stream);
}

EXPORT int cudaMemsetAsync(void *start, int value, size_t bytes, struct stream *stream) {
    if (is_probing()) return SUCCESS;
    return copy_or_fill(start, NULL, value & 0xFF, bytes, stream);
}

EXPORT int cudaMemset(void *start, int value, size_t bytes) { return cudaMemsetAsync(start, value, bytes, NULL); }
