// What the parts of the runtime share among themselves.
#pragma once
#include "runtime.h"
#pragma GCC visibility push(hidden)

struct thread {
    void *stack;
    struct dim3 id;
    // Whatever the block's threads, or those of its own warp, did before these times comes before its next access.
    uint32_t ordered_until, warp_ordered_until;
    // While it waits: where, at which barrier, and for which lanes.
    uint32_t site, barrier, mask;
    // One bit for each barrier of the source: the one that it waits at, and those that it has left behind.
    uint64_t waits_at, has_passed;
    struct word given;
};
extern struct thread threads[MOST_THREADS];

// Time passes when a block starts and whenever threads synchronise.
extern uint32_t now, block_started;
extern uint64_t block_number;

INLINE uint32_t thread_number(void) { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }

// threads.c. The first hands `lab_request` to Python, and returns when that lets the kernel go on.
void ask(enum stop, uint32_t site);
void let_others_run(uint32_t site);
void note_progress(void);

// memory.c
void forget_shared_memory(void);

// races.c
void begin_search_for_races(void);
bool is_sampling_races(void);
void watch_shared(struct region *, enum use, uintptr_t address, uint64_t size, uint32_t how, uint32_t site, bool is_same);
void watch_global(struct region *, enum use, uintptr_t address, uint32_t how, uint32_t site);
void acquire(void);

#pragma GCC visibility pop
