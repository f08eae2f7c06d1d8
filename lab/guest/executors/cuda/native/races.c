// Finds two accesses of different threads that nothing orders. All of shared memory is watched, and of global memory
// a launch's first accesses to the tensors that it writes. The first race ends the search.
#include "threads.h"

enum { GLOBAL_ACCESSES_SAMPLED = 1 << 16, SLOTS = 2 * GLOBAL_ACCESSES_SAMPLED };

static struct slot {
    uintptr_t address;
    uint64_t launch;
    struct cell cell;
    // For the write and the two reads.
    uint64_t blocks[3];
} slots[SLOTS];
static uint64_t launch;
static uint32_t accesses_left;
static bool has_found_one;
// When the current block last read a flag or took a lock. Whatever other blocks did comes before that.
static stamp acquired_at;

void begin_search_for_races(void) {
    launch++;
    accesses_left = GLOBAL_ACCESSES_SAMPLED, has_found_one = false, acquired_at = 0;
}

bool is_sampling_races(void) { return accesses_left; }

INLINE struct thread *own_thread(void) { return &lab_block.threads[thread_number()]; }

// The thread has read a flag or taken a lock. Which writes that orders is not followed, so it orders all.
void acquire(void) { own_thread()->ordered_until = acquired_at = later(); }

// The time at which a block starts is only that of stores which many threads have made.
INLINE bool is_unordered(stamp earlier, struct thread *thread) {
    return earlier >= thread->ordered_until && earlier >= lab_block.started + stamp_at(1);
}

INLINE bool conflicts(stamp earlier, struct thread *thread, uint32_t how) {
    if (!is_unordered(earlier, thread) || thread_in(earlier) == thread->number) return false;
    if (how_in(earlier) & how & ATOMIC || (how_in(earlier) && how & POLLS)) return false;
    if (thread_in(earlier) / WARP != thread->number / WARP) return true;
    // A warp runs in step through volatile accesses, and older code relies on that.
    return earlier >= thread->warp_ordered_until && !((how_in(earlier) | how) & VOLATILE);
}

static __attribute__((noinline)) void report(struct region *region, enum use use, uintptr_t address, uint32_t site,
                                             stamp other, enum use other_use, uint64_t block) {
    if (has_found_one) return;
    has_found_one = true, accesses_left = 0;
    lab_request = (struct request){
        .use = use, .address = address, .region = region,
        .other_site = site_in(other), .other_thread = thread_in(other), .other_use = other_use, .other_block = block,
    };
    ask(RACES, site);
}

// A thread that resets a counter and then adds to it must leave the reset for the other threads' atomics to find.
INLINE bool hides_a_plain_write(struct cell *cell, struct thread *thread, uint32_t how) {
    return how & ATOMIC && !how_in(cell->write) && is_unordered(cell->write, thread);
}

void watch_shared(struct region *region, enum use use, uintptr_t address, uint64_t size, uint32_t how, uint32_t site,
                  bool is_same) {
    struct thread *thread = own_thread();
    stamp own = lab_block.now | stamp_of(site, how) | thread->number;
    uint32_t bits = lab_launch.cell_bits;
    struct cell *cell = region->cells + ((address - region->start) >> bits);
    for (struct cell *last = region->cells + ((address + size - 1 - region->start) >> bits); cell <= last; cell++) {
        bool follows_a_write = conflicts(cell->write, thread, how);
        if (unlikely(follows_a_write && !is_same)) report(region, use, address, site, cell->write, WRITE, lab_block.number);
        if (use == READ) {
            bool keeps_the_first = is_unordered(cell->reads[0], thread) && thread_in(cell->reads[0]) != thread->number;
            if (!(how & POLLS)) cell->reads[keeps_the_first] = own;
            continue;
        }
        // Threads may all store the same value, and each may then read it.
        if (is_same && (follows_a_write || cell->write == lab_block.started)) {
            cell->write = lab_block.started;
            continue;
        }
        for (int i = 0; i < 2; i++)
            if (unlikely(conflicts(cell->reads[i], thread, how)))
                report(region, use, address, site, cell->reads[i], READ, lab_block.number);
        if (!hides_a_plain_write(cell, thread, how)) cell->write = own;
    }
}

INLINE bool conflicts_in_global(stamp earlier, struct thread *thread, uint32_t how) {
    if (!earlier || (how_in(earlier) && how & (VOLATILE | ATOMIC))) return false;
    return earlier < lab_block.started ? acquired_at < lab_block.started : conflicts(earlier, thread, how);
}

void watch_global(struct region *region, enum use use, uintptr_t address, uint32_t how, uint32_t site) {
    if (!accesses_left) return;
    if (!--accesses_left) lab_launch.has_sampled_races = true;
    if (use == NO_CHANGE) return;
    // Neighbours get neighbouring slots, which spares the cache.
    struct slot *slot = &slots[((address >> 2) + (address >> 12) * 0x9e3779b1) % SLOTS];
    while (slot->launch == launch && slot->address != address) slot = &slots[(slot - slots + 4099) % SLOTS];
    if (slot->launch != launch) *slot = (struct slot){address, launch};
    struct thread *thread = own_thread();
    stamp own = lab_block.now | stamp_of(site, how) | thread->number;
    struct cell *cell = &slot->cell;
    if (conflicts_in_global(cell->write, thread, how)) report(region, use, address, site, cell->write, WRITE, slot->blocks[0]);
    if (use == READ) {
        int index = cell->reads[0] != 0;
        cell->reads[index] = own, slot->blocks[1 + index] = lab_block.number;
        return;
    }
    for (int i = 0; i < 2; i++)
        if (conflicts_in_global(cell->reads[i], thread, how))
            report(region, use, address, site, cell->reads[i], READ, slot->blocks[1 + i]);
    if (!hides_a_plain_write(cell, thread, how)) cell->write = own, slot->blocks[0] = lab_block.number;
}
