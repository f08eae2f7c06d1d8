// Runs a launch, one block at a time. If threads can wait for each other, each has a stack of its own.
//
// All of it runs on stacks apart from Python's, and goes back there with a request whenever it needs something.
#include "threads.h"

enum { WARP = 32, BARRIERS = 16, THREADS_BETWEEN_RETURNS = 1 << 21, ROUNDS_FOR_ONE_WARP = 64 };
// After this many polls in a row that change nothing, the block is taken to wait for something outside it.
enum { MOST_POLLS = 1 << 22, SMALLEST_STACK_LEFT = 64 << 10 };

struct launch lab_launch;
struct request lab_request;
struct dim3 threadIdx, blockIdx, blockDim, gridDim;
struct thread threads[MOST_THREADS];
uint32_t now, block_started;
uint64_t block_number;

// Each has one bit for each lane.
static struct warp {
    uint32_t alive, ready, polling, meeting, asking_for_active, at_barrier;
} warps[MOST_THREADS / WARP], *warp;

// What the lanes of the current warp gave when they last met, and what each has got.
static struct word exchanged[WARP], votes[WARP];
static uint32_t met_with[WARP];

static struct barrier {
    uint32_t arrived, expected;
    struct word votes, result;
} barriers[BARRIERS];

static struct thread *current;
static uint32_t thread_count, warp_count, polls;
static void *python_stack, *kernel_stack, *scheduler_stack;

// The compiler saves whatever is live, since every register is declared as changed.
INLINE void switch_stack(void **save, void *next) {
    __asm__ volatile("lea 1f(%%rip), %%rax; push %%rbp; push %%rax; mov %%rsp, (%0);"
                     "mov %1, %%rsp; pop %%rax; pop %%rbp; jmp *%%rax; 1:"
                     : "+D"(save), "+S"(next)
                     :
                     : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "memory", "cc",
                       "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11",
                       "xmm12", "xmm13", "xmm14", "xmm15");
}

static void *new_stack(uint32_t number, void (*function)(void)) {
    void **top = (void **)(lab_launch.stacks + (uintptr_t)(number + 1) * STACK_BYTES) - 3;
    top[0] = (void *)function;
    return top;
}

void ask(enum stop stop, uint32_t site) {
    lab_request.stop = stop, lab_request.site = site;
    switch_stack(&kernel_stack, python_stack);
}

void lab_fail(enum stop stop, uint32_t site, uint64_t detail) {
    lab_request.detail = detail;
    for (;;) ask(stop, site);
}

// Leaves the current thread or the scheduler for the next lane that is ready, or else for the scheduler.
INLINE void switch_to_next(void **save) {
    void *next = scheduler_stack;
    if (warp->ready) {
        current = &threads[(warp - warps) * WARP + __builtin_ctz(warp->ready)];
        warp->ready &= warp->ready - 1;
        threadIdx = current->id, next = current->stack;
    }
    switch_stack(save, next);
}

INLINE uint32_t own_lane(void) { return (current - threads) % WARP; }

INLINE void wait_among(uint32_t *lanes, uint32_t site) {
    *lanes |= 1u << own_lane(), current->site = site;
    switch_to_next(&current->stack);
}

static void run_thread(void) {
    lab_launch.run_thread();
    warp->alive &= ~(1u << own_lane());
    note_progress();
    switch_to_next(&current->stack);
}

void note_progress(void) { polls = 0; }

void let_others_run(uint32_t site) {
    if (lab_launch.run_block) return;
    if (++polls > MOST_POLLS) lab_fail(WAITS, site, 0);
    wait_among(&warp->polling, site);
}

#define FOR_EACH_LANE(lane, lanes) for (uint32_t left = (lanes), lane; left && (lane = __builtin_ctz(left), true); left &= left - 1)

// Wakes each group of lanes that is complete. A lane that has ended counts as present.
static void wake_meetings(struct thread *lanes) {
    for (uint32_t waiting = warp->meeting; waiting;) {
        uint32_t mask = lanes[__builtin_ctz(waiting)].mask, group = 0;
        struct word vote = {0};
        FOR_EACH_LANE(lane, waiting & mask) {
            if (lanes[lane].mask != mask) continue;
            group |= 1u << lane, exchanged[lane] = lanes[lane].given;
            vote.value |= (exchanged[lane].value & 1) << lane, vote.marks |= (exchanged[lane].marks & 1) << lane;
        }
        waiting &= ~group;
        if (group != (mask & warp->alive)) continue;
        now++;
        FOR_EACH_LANE(lane, group) met_with[lane] = group, votes[lane] = vote, lanes[lane].warp_ordered_until = now;
        warp->meeting &= ~group, warp->ready |= group;
    }
}

// The lanes that have come to the same place are the active ones there.
static void wake_active_lanes(struct thread *lanes) {
    uint32_t site = lanes[__builtin_ctz(warp->asking_for_active)].site, group = 0;
    FOR_EACH_LANE(lane, warp->asking_for_active) group |= (uint32_t)(lanes[lane].site == site) << lane;
    FOR_EACH_LANE(lane, group) met_with[lane] = group;
    warp->asking_for_active &= ~group, warp->ready |= group;
}

// Returns once each lane has ended or waits for another warp.
static void run_warp(void) {
    struct thread *lanes = &threads[(warp - warps) * WARP];
    for (int rounds = 0;;) {
        if (warp->ready) switch_to_next(&scheduler_stack);
        wake_meetings(lanes);
        if (!warp->ready && warp->asking_for_active) wake_active_lanes(lanes);
        if (warp->ready) continue;
        warp->ready = warp->polling, warp->polling = 0;
        if (!warp->ready || ++rounds == ROUNDS_FOR_ONE_WARP) return;
    }
}

static _Noreturn void fail_between(enum stop stop, struct thread *waiting, struct thread *other, uint32_t other_site) {
    threadIdx = waiting->id;
    lab_request = (struct request){.other_thread = other - threads, .other_site = other_site};
    lab_fail(stop, waiting->site, 0);
}

INLINE bool is_at_barrier(uint32_t number) { return warps[number / WARP].at_barrier >> number % WARP & 1; }

// A thread may return before a barrier. It may not go around one, or wait at another than the rest of its warp.
static void check_whole_block_barrier(uint32_t id) {
    struct thread *first_of_warp = NULL;
    uint64_t waited_at = 0, passed = 0;
    for (struct thread *thread = threads; thread < threads + thread_count; thread++) {
        passed |= thread->has_passed;
        if (!is_at_barrier(thread - threads) || thread->barrier != id) continue;
        waited_at |= thread->waits_at;
        if (!first_of_warp || (first_of_warp - threads) / WARP != (thread - threads) / WARP) first_of_warp = thread;
        if (thread->waits_at && thread->site != first_of_warp->site) fail_between(SKIPS_BARRIER, first_of_warp, thread, thread->site);
    }
    if (!(waited_at & passed)) return;
    struct thread *waiting = threads, *other = threads;
    while (!is_at_barrier(waiting - threads) || !(waiting->waits_at & passed)) waiting++;
    while (!(other->has_passed & waiting->waits_at)) other++;
    fail_between(SKIPS_BARRIER, waiting, other, 0);
}

static void open_barrier(uint32_t id) {
    now++;
    for (struct warp *each = warps; each < warps + warp_count; each++)
        FOR_EACH_LANE(lane, each->at_barrier) {
            struct thread *thread = &threads[(each - warps) * WARP + lane];
            if (thread->barrier != id) continue;
            thread->ordered_until = now, thread->given = barriers[id].votes;
            each->at_barrier &= ~(1u << lane), each->ready |= 1u << lane;
        }
    barriers[id] = (struct barrier){0};
    note_progress();
}

static _Noreturn void report_deadlock(void) {
    for (warp = warps; warp < warps + warp_count; warp++) {
        if (!warp->meeting) continue;
        struct thread *lanes = &threads[(warp - warps) * WARP], *waiting = &lanes[__builtin_ctz(warp->meeting)];
        FOR_EACH_LANE(lane, waiting->mask & warp->alive)
            if (!(warp->meeting >> lane & 1) || lanes[lane].mask != waiting->mask)
                fail_between(DEADLOCKS, waiting, &lanes[lane], lanes[lane].site);
    }
    struct thread *waiting = threads, *other;
    while (!is_at_barrier(waiting - threads)) waiting++;
    for (other = threads + thread_count - 1; other > waiting; other--)
        if (is_at_barrier(other - threads) && other->barrier != waiting->barrier) break;
    fail_between(DEADLOCKS, waiting, other, other->site);
}

static void run_threads_together(void) {
    for (uint32_t i = 0; i < thread_count; i++) threads[i].stack = new_stack(i, run_thread), threads[i].has_passed = 0;
    for (uint32_t i = 0; i < warp_count; i++) {
        uint32_t lanes = thread_count - i * WARP < WARP ? (1u << thread_count % WARP) - 1 : UINT32_MAX;
        warps[i] = (struct warp){.alive = lanes, .ready = lanes};
    }
    __builtin_memset(barriers, 0, sizeof barriers);
    for (;;) {
        uint32_t alive = 0, can_go_on = 0;
        for (warp = warps; warp < warps + warp_count; warp++)
            run_warp(), alive += __builtin_popcount(warp->alive), can_go_on |= warp->ready;
        if (!alive) return;
        for (uint32_t id = 0; id < BARRIERS; id++) {
            struct barrier *barrier = &barriers[id];
            if (!barrier->arrived || (barrier->arrived < alive && (!barrier->expected || barrier->arrived < barrier->expected))) continue;
            if (!barrier->expected) check_whole_block_barrier(id);
            open_barrier(id), can_go_on = true;
        }
        if (!can_go_on) report_deadlock();
    }
}

static void run_grid(void) {
    uint64_t blocks = (uint64_t)gridDim.x * gridDim.y * gridDim.z, work = 0;
    lab_launch.prepare();
    for (uint64_t i = 0; i < blocks; i++) {
        uint64_t number = block_number = lab_launch.starts_at_the_last_block ? (i ? i : blocks) - 1 : i;
        blockIdx = (struct dim3){number % gridDim.x, number / gridDim.x % gridDim.y, number / gridDim.x / gridDim.y};
        // The time that lies between is that of stores which many threads share.
        block_started = ++now, now++;
        forget_shared_memory();
        if (lab_launch.run_block) lab_launch.run_block();
        else run_threads_together();
        if ((work += thread_count) >= THREADS_BETWEEN_RETURNS) work = 0, ask(TIME_PASSED, 0);
    }
    lab_fail(FINISHED, 0, 0);
}

void lab_resume(void) { switch_stack(&python_stack, kernel_stack); }

void lab_start(void) {
    gridDim = lab_launch.grid, blockDim = lab_launch.block;
    thread_count = blockDim.x * blockDim.y * blockDim.z, warp_count = (thread_count + WARP - 1) / WARP;
    for (uint32_t i = 0; i < thread_count; i++)
        threads[i] = (struct thread){.id = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y}};
    now = polls = 0;
    begin_search_for_races();
    kernel_stack = new_stack(MOST_THREADS, run_grid);
    lab_resume();
}

// What kernels call. Each takes its site, and then a value and its marks for each argument.

struct word lab_barrier(uint32_t site, uint64_t bit, struct word id, struct word expected, uint64_t vote, uint64_t marks) {
    struct barrier *barrier = &barriers[current->barrier = id.value % BARRIERS];
    barrier->arrived++, barrier->expected = expected.value;
    barrier->votes.value += vote, barrier->votes.marks |= marks ? ALL_MARKED : 0;
    current->waits_at = bit;
    wait_among(&warp->at_barrier, site);
    return current->given;
}

struct word lab_arrive(uint32_t site, struct word id, struct word expected) {
    barriers[id.value % BARRIERS].arrived++, barriers[id.value % BARRIERS].expected = expected.value;
    return (struct word){0};
}

void lab_pass_barriers(uint64_t bits) { current->has_passed |= bits; }

INLINE void meet(uint32_t site, struct word mask, struct word given) {
    if (unlikely(mask.marks)) lab_fail(USES_MARKS, site, true);
    if (unlikely(!(mask.value >> own_lane() & 1))) lab_fail(NOT_IN_MASK, site, mask.value);
    current->mask = mask.value, current->given = given;
    wait_among(&warp->meeting, site);
}

// Waits for the lanes of the mask, and returns those that have come.
struct word lab_meet(uint32_t site, struct word mask, struct word given) {
    meet(site, mask, given);
    return (struct word){met_with[own_lane()]};
}

// What a lane gave at the last meeting.
struct word lab_peer(uint32_t site, uint64_t lane, uint64_t marks) {
    if (!marks && met_with[own_lane()] >> lane % WARP & 1) return exchanged[lane % WARP];
    if (!marks) lab_launch.marked_region = NULL, lab_launch.marked_site = site;
    return (struct word){0, ALL_MARKED};
}

// The lowest bit of what each lane gave.
struct word lab_votes(void) { return votes[own_lane()]; }

struct word lab_active_lanes(uint32_t site) {
    wait_among(&warp->asking_for_active, site);
    return (struct word){met_with[own_lane()]};
}

struct word lab_copy_at_once(void) { return (struct word){0}; }

struct word lab_pause(uint32_t site) { return let_others_run(site), (struct word){0}; }

// It runs fast, so that a kernel which waits for some time to pass takes few steps.
struct word lab_clock(void) {
    static uint64_t cycles;
    return (struct word){cycles += 1000};
}

struct word lab_print(uint32_t site, struct word format, struct word arguments) {
    lab_request.address = format.value, lab_request.detail = arguments.value;
    return ask(PRINTS, site), (struct word){0};
}

void lab_fail_assert(uint32_t site, uint64_t text) { lab_fail(FAILS_ASSERT, site, text); }
void lab_trap(uint32_t site) { lab_fail(TRAPS, site, 0); }
void lab_unsupported_here(uint32_t site, uint64_t text) { lab_fail(UNSUPPORTED, site, text); }

void lab_check_stack(uint32_t site) {
    if (((char *)__builtin_frame_address(0) - lab_launch.stacks) % STACK_BYTES < SMALLEST_STACK_LEFT)
        lab_fail(OVERFLOWS_STACK, site, 0);
}
