// The stand-in for NVIDIA's runtime and driver. Device memory is host memory, and no kernel ever runs.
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

// The runtime and the driver use the same numbers for these.
enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    INVALID_CONFIGURATION = 9,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURED_EVENT = 907,
};

// library.py fills this in from the card's profile, and declares the same fields in the same order.
struct profile {
    char name[96];
    char driver[32];
    char memory_file[4096];
    // CUDA offers `memory_bytes` of the `installed_bytes` that NVML reports.
    uint64_t installed_bytes, memory_bytes, context_bytes;
    int count, cuda_version, major, minor, processors, threads_per_processor, blocks_per_processor;
    int shared_bytes_per_block, l2_bytes, clock_mhz, memory_clock_mhz, memory_bus_bits, watts;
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
int stop_at_context_query(void);
void resume_after_context_query(void);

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

// streams.c
struct stream;
EXPORT uint64_t lab_capture_of(struct stream *stream);

EXPORT int cudaSetDevice(int device);
