// Follows torch's caching allocator. It tells torch's profiler of every block that it hands out or takes back, through
// a function of another library, and so this one can take that function's place.
#include "stand_in.h"
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>

#define REPORT_TO_PROFILER "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
enum { CUDA_DEVICE = 1, LARGE_BLOCK = 1 << 20, FREES_KEPT = 1 << 16, CALLERS_KEPT = 61 };
// library.py declares the same.
enum history { NOT_FREED, FREED, FREED_IN_ORDER, FORGOTTEN };

// c10::Device
struct device {
    int8_t type, index;
};

// How many blocks this process has allocated and freed. library.py declares the same fields.
EXPORT struct {
    uint64_t allocated, freed, large_allocated;
} lab_blocks;

// The latest frees. After `record_stream`, torch holds a freed block until some events have passed.
static struct freed_block {
    char *start, *end;
    struct clock held_until;
} frees[FREES_KEPT];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread struct clock next_held_until;

// `dladdr` searches all of a library's symbols, so its answers are kept.
bool is_in_an_allocators_library(void *address) {
    static __thread struct {
        void *address;
        bool answer;
    } known[CALLERS_KEPT];
    __auto_type entry = &known[(uintptr_t)address % CALLERS_KEPT];
    if (entry->address != address) {
        Dl_info library;
        const char *path = dladdr(address, &library) ? library.dli_fname : "";
        entry->address = address;
        entry->answer = strstr(path, "libc10_cuda.so") || strstr(path, "libtorch_cuda.so");
    }
    return entry->answer;
}

// The events of scripts and of autograd pass through these libraries too, but only with one frame.
bool is_an_allocator(void *caller) {
    if (!is_in_an_allocators_library(caller)) return false;
    void *frames[6];
    for (int count = backtrace(frames, 6), i = 1; i < count; i++)
        if (frames[i - 1] == caller) return is_in_an_allocators_library(frames[i]);
    return false;
}

void hold_next_freed_block_until(const struct clock *clock) { merge(&next_held_until, clock); }

static void remember_free(char *start, size_t bytes) {
    pthread_mutex_lock(&lock);
    struct freed_block *block = &frees[lab_blocks.freed++ % FREES_KEPT];
    clear(&block->held_until);
    *block = (struct freed_block){start, start + bytes, next_held_until};
    next_held_until = (struct clock){0};
    pthread_mutex_unlock(&lock);
    forget_workspace(start);
}

// What became of the block at this address, after a launch at `time` when `freed` blocks had been freed.
EXPORT enum history lab_history_of(char *address, uint64_t freed, int timeline, uint64_t time) {
    pthread_mutex_lock(&lock);
    enum history history = lab_blocks.freed - freed > FREES_KEPT ? FORGOTTEN : NOT_FREED;
    for (; history == NOT_FREED && freed < lab_blocks.freed; freed++) {
        struct freed_block *block = &frees[freed % FREES_KEPT];
        if (block->start <= address && address < block->end)
            history = time <= time_in(&block->held_until, timeline) ? FREED_IN_ORDER : FREED;
    }
    pthread_mutex_unlock(&lock);
    return history;
}

// `bytes` is negative for a block that is freed.
EXPORT void report(void *start, int64_t bytes, size_t allocated, size_t reserved, struct device device)
    __asm__(REPORT_TO_PROFILER);

void report(void *start, int64_t bytes, size_t allocated, size_t reserved, struct device device) {
    static __typeof__(report) *torchs_own;
    if (device.type == CUDA_DEVICE) {
        lab_blocks.allocated += bytes > 0;
        lab_blocks.large_allocated += bytes >= LARGE_BLOCK;
        if (bytes < 0) remember_free(start, -bytes);
        set_allocated(card_of(device.index), allocated);
    }
    if (!torchs_own) torchs_own = dlsym(dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD), REPORT_TO_PROFILER);
    if (torchs_own != report) torchs_own(start, bytes, allocated, reserved, device);
}
