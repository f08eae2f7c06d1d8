// The threads of the current block, and how one gives way to the next. Kernels have this inlined.
#pragma once
#include "runtime.h"

enum { WARP = 32, BARRIERS = 16 };

struct context {
    void *stack, *frame, *next_instruction;
};

struct thread {
    struct context context;
    struct dim3 id;
    uint16_t number;
    // While it waits: at which barrier, where, and for which lanes.
    uint16_t barrier;
    uint32_t site, mask;
    // Whatever the block's threads, or those of its own warp, did before these times comes before its next access.
    stamp ordered_until, warp_ordered_until;
    // The barrier that it waits at, as its bit among the source's barriers.
    uint64_t waits_at;
    // What it has given to a meeting of lanes, or got from a barrier.
    struct word given;
};

// Each has one bit for each lane.
struct warp {
    uint32_t alive, ready, polling, meeting, asking_for_active, at_barrier;
    // The barriers that any of its lanes has left behind, and the first such lane.
    uint64_t has_passed;
    struct thread *first_to_pass[64];
};

extern struct block {
    struct thread *current, *lanes;
    struct warp *warp;
    // Time passes when a block starts and whenever threads synchronise.
    stamp now, started;
    uint64_t number;
    struct context scheduler;
    // What the lanes of the current warp gave when they last met, and what each has got.
    struct word exchanged[WARP], votes[WARP];
    uint32_t met_with[WARP];
    struct barrier {
        uint32_t arrived, expected;
        struct word votes;
    } barriers[BARRIERS];
    struct thread threads[MOST_THREADS];
} lab_block;

// The compiler saves whatever is live, since every register is declared as changed.
INLINE void switch_context(struct context *save, struct context *next) {
    __asm__ volatile("lea 1f(%%rip), %%rax; mov %%rsp, (%0); mov %%rbp, 8(%0); mov %%rax, 16(%0);"
                     "mov (%1), %%rsp; mov 8(%1), %%rbp; jmp *16(%1); 1:"
                     : "+D"(save), "+S"(next)
                     :
                     : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "memory", "cc",
                       "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
                       "xmm12", "xmm13", "xmm14", "xmm15");
}

// Leaves the current thread or the scheduler for the next lane that is ready, or else for the scheduler.
INLINE void switch_to_next(struct context *save) {
    struct context *next = &lab_block.scheduler;
    uint32_t ready = lab_block.warp->ready;
    if (ready) {
        struct thread *thread = lab_block.current = &lab_block.lanes[__builtin_ctz(ready)];
        lab_block.warp->ready = ready & (ready - 1);
        threadIdx = thread->id, next = &thread->context;
    }
    switch_context(save, next);
}

INLINE uint32_t own_lane(void) { return lab_block.current->number % WARP; }

INLINE void wait_among(uint32_t *lanes, uint32_t site) {
    *lanes |= 1u << own_lane(), lab_block.current->site = site;
    switch_to_next(&lab_block.current->context);
}

INLINE stamp later(void) { return lab_block.now += stamp_at(1); }

INLINE uint32_t thread_number(void) { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }

// The rest is only for the parts of the runtime.
#pragma GCC visibility push(hidden)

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
