// Runs a launch, one block at a time. If threads can wait for each other, each has a stack of its own.
//
// All of it runs on stacks apart from Python's, and goes back there with a request whenever it needs something.
#include "threads.h"

enum { THREADS_BETWEEN_RETURNS = 1 << 21, ROUNDS_FOR_ONE_WARP = 64, SMALLEST_STACK_LEFT = 64 << 10 };
// After this many polls in a row that change nothing, the block is taken to wait for something outside it.
enum { MOST_POLLS = 1 << 22 };

struct launch lab_launch;
struct request lab_request;
struct block lab_block;
struct dim3 threadIdx, blockIdx, blockDim, gridDim;

static struct thread *const threads = lab_block.threads;
static struct warp warps[MOST_THREADS / WARP];
static uint32_t thread_count, warp_count, polls;
static struct context python, kernel;

#define FOR_EACH_LANE(lane, lanes) for (uint32_t left = (lanes), lane; left && (lane = __builtin_ctz(left), true); left &= left - 1)
#define FOR_EACH_WARP(each) for (struct warp *each = warps; each < warps + warp_count; each++)

INLINE struct thread *lanes_of(struct warp *warp) { return &threads[(warp - warps) * WARP]; }

// Stack 0 is the scheduler's.
INLINE struct context context_on_stack(uint32_t number, void (*function)(void)) {
    return (struct context){lab_launch.stacks + (number + 1) * lab_launch.stack_bytes - sizeof(void *), NULL, (void *)function};
}

void ask(enum stop stop, uint32_t site) {
    lab_request.stop = stop, lab_request.site = site;
    switch_context(&kernel, &python);
}

void lab_fail(enum stop stop, uint32_t site, uint64_t detail) {
    lab_request.detail = detail;
    for (;;) ask(stop, site);
}

void note_progress(void) { polls = 0; }

void let_others_run(uint32_t site) {
    if (lab_launch.run_block) return;
    if (++polls > MOST_POLLS) lab_fail(WAITS, site, 0);
    wait_among(&lab_block.warp->polling, site);
}

// Wakes each group of lanes that is complete. A lane that has ended counts as present.
static void wake_meetings(struct warp *warp, struct thread *lanes) {
    for (uint32_t waiting = warp->meeting; waiting;) {
        uint32_t mask = lanes[__builtin_ctz(waiting)].mask, group = 0;
        struct word vote = {0};
        FOR_EACH_LANE(lane, waiting & mask) {
            if (lanes[lane].mask != mask) continue;
            struct word given = lab_block.exchanged[lane] = lanes[lane].given;
            group |= 1u << lane, vote.value |= (given.value & 1) << lane, vote.marks |= (given.marks & 1) << lane;
        }
        waiting &= ~group;
        if (group != (mask & warp->alive)) continue;
        stamp now = later();
        FOR_EACH_LANE(lane, group) lab_block.met_with[lane] = group, lab_block.votes[lane] = vote, lanes[lane].warp_ordered_until = now;
        warp->meeting &= ~group, warp->ready |= group;
    }
}

// The lanes that have come to the same place are the active ones there.
static void wake_active_lanes(struct warp *warp, struct thread *lanes) {
    uint32_t site = lanes[__builtin_ctz(warp->asking_for_active)].site, group = 0;
    FOR_EACH_LANE(lane, warp->asking_for_active) group |= (uint32_t)(lanes[lane].site == site) << lane;
    FOR_EACH_LANE(lane, group) lab_block.met_with[lane] = group;
    warp->asking_for_active &= ~group, warp->ready |= group;
}

// Returns once each lane has ended or waits for another warp.
static void run_warp(struct warp *warp) {
    struct thread *lanes = lab_block.lanes = lanes_of(lab_block.warp = warp);
    for (int rounds = 0;;) {
        if (warp->ready) switch_to_next(&lab_block.scheduler);
        wake_meetings(warp, lanes);
        if (!warp->ready && warp->asking_for_active) wake_active_lanes(warp, lanes);
        if (warp->ready) continue;
        warp->ready = warp->polling, warp->polling = 0;
        if (!warp->ready || ++rounds == ROUNDS_FOR_ONE_WARP) return;
    }
}

static _Noreturn void fail_between(enum stop stop, struct thread *waiting, struct thread *other, uint32_t other_site) {
    threadIdx = waiting->id;
    lab_request = (struct request){.other_thread = other->number, .other_site = other_site};
    lab_fail(stop, waiting->site, 0);
}

// A thread may return before a barrier of the whole block. It may not go around one, or wait at another than the rest
// of its warp.
static void open_barrier(uint32_t id) {
    struct barrier *barrier = &lab_block.barriers[id];
    uint64_t passed = 0;
    FOR_EACH_WARP(warp) passed |= warp->has_passed;
    stamp now = later();
    FOR_EACH_WARP(warp) {
        struct thread *lanes = lanes_of(warp), *first = NULL;
        uint32_t woken = 0;
        FOR_EACH_LANE(lane, warp->at_barrier) {
            struct thread *thread = &lanes[lane];
            if (thread->barrier != id) continue;
            first = first ?: thread;
            if (unlikely(thread->site != first->site && thread->waits_at)) fail_between(SKIPS_BARRIER, first, thread, thread->site);
            if (unlikely(thread->waits_at & passed))
                FOR_EACH_WARP(other)
                    if (other->has_passed & thread->waits_at)
                        fail_between(SKIPS_BARRIER, thread, other->first_to_pass[__builtin_ctzll(thread->waits_at)], 0);
            thread->ordered_until = now, thread->given = barrier->votes, woken |= 1u << lane;
        }
        warp->at_barrier &= ~woken, warp->ready |= woken;
    }
    *barrier = (struct barrier){0};
    note_progress();
}

static _Noreturn void report_deadlock(void) {
    struct thread *first = NULL, *other = NULL;
    FOR_EACH_WARP(warp) {
        struct thread *lanes = lanes_of(warp), *waiting = warp->meeting ? &lanes[__builtin_ctz(warp->meeting)] : NULL;
        FOR_EACH_LANE(lane, waiting ? waiting->mask & warp->alive : 0)
            if (!(warp->meeting >> lane & 1) || lanes[lane].mask != waiting->mask)
                fail_between(DEADLOCKS, waiting, &lanes[lane], lanes[lane].site);
        FOR_EACH_LANE(lane, warp->at_barrier) {
            first = first ?: &lanes[lane];
            if (!other || other->barrier == first->barrier) other = &lanes[lane];
        }
    }
    fail_between(DEADLOCKS, first, other, other->site);
}

static void run_threads_together(void) {
    for (uint32_t i = 0; i < thread_count; i++)
        threads[i].context = context_on_stack(i + 1, lab_launch.run_thread), threads[i].ordered_until = lab_block.now;
    FOR_EACH_WARP(warp) {
        bool is_whole = lanes_of(warp) + WARP <= threads + thread_count;
        __builtin_memset(warp, 0, offsetof(struct warp, first_to_pass));
        warp->alive = warp->ready = is_whole ? UINT32_MAX : (1u << thread_count % WARP) - 1;
    }
    __builtin_memset(lab_block.barriers, 0, sizeof lab_block.barriers);
    note_progress();
    for (;;) {
        uint32_t alive = 0, can_go_on = 0;
        FOR_EACH_WARP(warp) run_warp(warp), alive += __builtin_popcount(warp->alive), can_go_on |= warp->ready;
        if (!alive) return;
        for (uint32_t id = 0; id < BARRIERS; id++) {
            struct barrier *barrier = &lab_block.barriers[id];
            bool is_complete = barrier->arrived >= alive || (barrier->expected && barrier->arrived >= barrier->expected);
            if (is_complete) open_barrier(id), can_go_on = true;
        }
        if (!can_go_on) report_deadlock();
    }
}

static void run_grid(void) {
    uint64_t blocks = (uint64_t)gridDim.x * gridDim.y * gridDim.z, work = 0;
    lab_launch.prepare();
    for (uint64_t i = 0; i < blocks; i++) {
        uint64_t number = lab_block.number = lab_launch.starts_at_the_last_block ? (i ? i : blocks) - 1 : i;
        blockIdx = (struct dim3){number % gridDim.x, number / gridDim.x % gridDim.y, number / gridDim.x / gridDim.y};
        lab_block.started = later(), later();
        forget_shared_memory();
        if (lab_launch.run_block) lab_launch.run_block();
        else run_threads_together();
        if ((work += thread_count) >= THREADS_BETWEEN_RETURNS) work = 0, ask(TIME_PASSED, 0);
    }
    lab_fail(FINISHED, 0, 0);
}

void lab_resume(void) { switch_context(&python, &kernel); }

void lab_start(void) {
    gridDim = lab_launch.grid, blockDim = lab_launch.block;
    thread_count = blockDim.x * blockDim.y * blockDim.z, warp_count = (thread_count + WARP - 1) / WARP;
    for (uint32_t i = 0; i < thread_count; i++)
        threads[i] = (struct thread){.id = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y}, .number = i};
    lab_block.now = 0;
    begin_search_for_races();
    kernel = context_on_stack(0, run_grid);
    lab_resume();
}

// What kernels call. Each takes its site, and then a value and its marks for each argument.

struct word lab_arrive(uint32_t site, struct word id, struct word expected) {
    struct barrier *barrier = &lab_block.barriers[id.value % BARRIERS];
    barrier->arrived++, barrier->expected = expected.value;
    return (struct word){0};
}

struct word lab_active_lanes(uint32_t site) {
    wait_among(&lab_block.warp->asking_for_active, site);
    return (struct word){lab_block.met_with[own_lane()]};
}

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
    if (((char *)__builtin_frame_address(0) - lab_launch.stacks) % lab_launch.stack_bytes < SMALLEST_STACK_LEFT)
        lab_fail(OVERFLOWS_STACK, site, 0);
}
