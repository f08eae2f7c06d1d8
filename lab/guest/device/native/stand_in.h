// The stand-in for NVIDIA's runtime and driver. Device memory is host memory, and no compiled kernel ever runs.
//
// It is loaded before torch, so its symbols win over those of the real runtime, and its soname is the driver's.
// It declares the few types that it needs itself, and so it builds without the CUDA toolkit.
// Functions whose names start with `lab_` are for library.py and for the stand-in for NVML.
#pragma once
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
// Exports a function under one more name.
#define ALSO_NAMED(name, function) EXPORT __typeof__(function) name __attribute__((alias(#function)))
// A call that has nothing to do here, because all work is finished before the call that asked for it returns.
#define NOTHING_TO_DO(name) EXPORT int name(void) { return SUCCESS; }

#define MOST_CARDS 64
#define MOST_CAPTURED_STREAMS 128

// The runtime and the driver use the same numbers for these.
enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_CONFIGURATION = 9,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    PEER_ACCESS_UNSUPPORTED = 217,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    PEER_ACCESS_ALREADY_ENABLED = 704,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_MERGE = 902,
    CAPTURE_UNMATCHED = 903,
    CAPTURE_UNJOINED = 904,
    CAPTURE_ISOLATION = 905,
    CAPTURE_IMPLICIT = 906,
    CAPTURED_EVENT = 907,
    CAPTURE_WRONG_THREAD = 908,
};

// library.py fills this in from the card's profile, and declares the same fields in the same order.
struct profile {
    char name[96];
    char driver[32];
    char memory_file[4096];
    // CUDA offers `memory_bytes` of the `installed_bytes` that NVML reports.
    uint64_t installed_bytes, memory_bytes, context_bytes;
    int count, cuda_version, major, minor, processors, threads_per_processor, blocks_per_processor;
    int shared_bytes_per_block, l2_bytes, clock_mhz, memory_clock_mhz, memory_bus_bits, watts, has_peers;
};
EXPORT extern struct profile lab_profile;

// cards.c. A "card" is an index among all cards, and a "device" an index among the visible ones.
int device_count(void);
int current_device(void);
int card_of(int device);
bool is_device(int device);
// Marks CUDA as started. It is false in a process that was forked after that, where CUDA cannot be used.
bool start_cuda(void);
EXPORT void lab_uuid(int card, unsigned char uuid[16]);
EXPORT void lab_uuid_text(int card, char text[41]);
EXPORT void lab_bus_id(int card, char *text, int size);

// errors.c
int fail(int error);
// Ends a probe, or else makes the run untestable. `what` completes the sentence "the virtual GPU cannot ...".
EXPORT int lab_unsupported(const char *what);
bool is_probing(void);
bool is_rerunning(void);
int stop_probe(void);
// For a call that makes the host wait for the stream.
int stop_probe_at_a_wait(void);
int stop_at_context_query(void);
void resume_after_context_query(void);

// symbols.c. `executors/cuda/calls.py` declares the same fields.
struct symbol {
    // On the host.
    const void *address;
    const char *name, *code;
    // A variable's size, or the most dynamic shared memory that a kernel has been allowed. -1 until it has.
    int64_t bytes;
};
struct symbol *symbol_at(const void *address);
// Null, and 0, unless the lab's nvcc has built it.
const char *unit_of(const struct symbol *symbol);
int architecture_of(const struct symbol *symbol);
bool is_built_from_source(void *code);

// cublas.c
void forget_workspace(void *start);

// usage.c
bool create_context(int card);
// By all processes of the run, with their contexts.
EXPORT uint64_t lab_used_bytes(int card);
// By this process, without its context.
uint64_t reserved_on(int card);
// Returns an error code.
int take_from_card(int card, size_t bytes);
void return_to_card(int card, size_t bytes);
// How much of what this process has taken is in use, according to torch's caching allocator.
void set_allocated(int card, size_t bytes);

// memory.c
EXPORT bool lab_is_pinned(const char *address);

// order.c
struct stream;
struct clock {
    int size;
    uint64_t *times;
    double asleep_until;
};
double milliseconds_now(void);
uint64_t time_in(const struct clock *clock, int timeline);
void merge(struct clock *clock, const struct clock *other);
void clear(struct clock *clock);
// Sets the clock to all that has finished once the stream's present work has.
void take_clock(struct clock *clock, struct stream *stream);
void stream_waits_for_clock(struct stream *stream, const struct clock *clock);
void stream_waits_for_everything(struct stream *stream);
void host_waits_for_clock(const struct clock *clock);
void host_waits_for_stream(struct stream *stream);
void host_waits_for_device(void);
// In milliseconds.
double finishing_time(const struct clock *clock);
bool is_asleep(const struct clock *clock);

// guards.c
void release_guards(const struct clock *host);
EXPORT void lab_drop_guards(uintptr_t start, uintptr_t end);

// allocator.c. `caller` is the return address of a call of the runtime.
bool is_an_allocator(void *caller);
bool is_in_an_allocators_library(void *caller);
void hold_next_freed_block_until(const struct clock *clock);

// streams.c
// Whether a graph waits for an event from outside. Which one is not kept, so each replay waits for everything.
extern bool has_external_waits;

struct stream {
    int priority, place_in_capture, device;
    // One more than its index in order.c, or 0 before its first use.
    int timeline;
    bool is_blocking;
    // The number of the capture that the stream is in, or 0.
    uint64_t capture;
};

// For each stream of a capture, how many of its nodes something comes after.
struct dependencies {
    uint32_t nodes[MOST_CAPTURED_STREAMS];
};

struct event {
    bool is_timed, was_recorded, is_recorded_by_a_graph;
    double milliseconds;
    struct clock clock;
    uint64_t capture;
    struct dependencies dependencies;
};

// The handles 0, 1 and 2 stand for the default streams.
static inline bool is_created(struct stream *stream) { return (uintptr_t)stream > 2; }

// captures.c. Those that return an error code have invalidated the capture, unless it is SUCCESS.
EXPORT uint64_t lab_capture_of(struct stream *stream);
void record_in_capture(struct event *event, struct stream *stream);
int wait_in_capture(struct stream *stream, struct event *event);
// Gives this error if the capture with that number is open.
int refuse_in_capture(uint64_t number, int error);
int refuse_in_captures(bool whatever_the_mode);
// For a call that may synchronise, such as an allocation. Whether it is refused depends on the modes.
EXPORT int lab_refuse_unsafe_call(void);

EXPORT int cudaSetDevice(int device);
EXPORT int cudaGetLastError(void);
EXPORT int cudaMemcpy(void *to, const void *from, size_t bytes, int direction);
EXPORT int cudaMemcpyAsync(void *to, const void *from, size_t bytes, int direction, struct stream *stream);
