// Finds two accesses of different threads that nothing orders. All of shared memory is watched, and of global memory
// a launch's first accesses to the tensors that it writes. The first race ends the search.
#include "threads.h"

enum { GLOBAL_ACCESSES_SAMPLED = 1 << 16, SLOTS = 2 * GLOBAL_ACCESSES_SAMPLED, WARP = 32 };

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
// Whatever any block did before this time comes before the next access of this one.
static uint32_t acquired_until;

void begin_search_for_races(void) {
    launch++;
    accesses_left = GLOBAL_ACCESSES_SAMPLED, has_found_one = false, acquired_until = 0;
}

bool is_sampling_races(void) { return accesses_left; }

// The thread has read a flag or taken a lock. Which writes that orders is not followed, so it orders all.
void acquire(void) { threads[thread_number()].ordered_until = acquired_until = ++now; }

INLINE bool conflicts(struct stamp earlier, uint32_t thread, uint32_t how) {
    if (earlier.time < threads[thread].ordered_until || earlier.time <= block_started || earlier.thread == thread)
        return false;
    if (earlier.how & how & ATOMIC || (earlier.how && how & POLLS)) return false;
    if (earlier.thread / WARP != thread / WARP) return true;
    // A warp runs in step through volatile accesses, and older code relies on that.
    return earlier.time >= threads[thread].warp_ordered_until && !((earlier.how | how) & VOLATILE);
}

static __attribute__((noinline)) void report(struct region *region, enum use use, uintptr_t address, uint64_t size,
                                             uint32_t site, struct stamp other, enum use other_use, uint64_t block) {
    if (has_found_one) return;
    has_found_one = true, accesses_left = 0;
    lab_request = (struct request){
        .use = use, .address = address, .size = size, .region = region,
        .other_site = other.site, .other_thread = other.thread, .other_use = other_use, .other_block = block,
    };
    ask(RACES, site);
}

// Returns which of the two reads it has replaced.
INLINE int remember_read(struct cell *cell, struct stamp stamp, bool is_first_obsolete) {
    int index = !is_first_obsolete;
    cell->reads[index] = stamp;
    return index;
}

// A thread that resets a counter and then adds to it must leave the reset for the other threads' atomics to find.
INLINE bool hides_a_plain_write(struct cell *cell, uint32_t thread, uint32_t how) {
    struct stamp earlier = cell->write;
    return how & ATOMIC && !earlier.how && earlier.time > block_started && earlier.time >= threads[thread].ordered_until;
}

void watch_shared(struct region *region, enum use use, uintptr_t address, uint64_t size, uint32_t how, uint32_t site,
                  bool is_same) {
    uint32_t thread = thread_number(), bits = lab_launch.cell_bits;
    struct stamp stamp = {now, thread, how & (VOLATILE | ATOMIC), site};
    struct cell *cell = region->cells + ((address - region->start) >> bits);
    for (struct cell *last = region->cells + ((address + size - 1 - region->start) >> bits); cell <= last; cell++) {
        bool follows_a_write = conflicts(cell->write, thread, how);
        if (unlikely(follows_a_write && !is_same)) report(region, use, address, size, site, cell->write, WRITE, block_number);
        if (use == READ) {
            struct stamp first = cell->reads[0];
            bool is_obsolete = first.time < block_started || first.time < threads[thread].ordered_until;
            if (!(how & POLLS)) remember_read(cell, stamp, is_obsolete || first.thread == thread);
            continue;
        }
        // Threads may all store the same value, and each may then read it. Such a stamp conflicts with nothing.
        if (is_same && (follows_a_write || cell->write.time == block_started)) {
            cell->write = (struct stamp){.time = block_started};
            continue;
        }
        for (int i = 0; i < 2; i++)
            if (unlikely(conflicts(cell->reads[i], thread, how)))
                report(region, use, address, size, site, cell->reads[i], READ, block_number);
        if (!hides_a_plain_write(cell, thread, how)) cell->write = stamp;
    }
}

INLINE bool conflicts_in_global(struct stamp earlier, uint32_t thread, uint32_t how) {
    if (!earlier.time || (earlier.how && how & (VOLATILE | ATOMIC))) return false;
    return earlier.time < block_started ? acquired_until <= block_started : conflicts(earlier, thread, how);
}

void watch_global(struct region *region, enum use use, uintptr_t address, uint32_t how, uint32_t site) {
    if (!accesses_left) return;
    if (!--accesses_left) lab_launch.has_sampled_races = true;
    // Neighbours get neighbouring slots, which spares the cache.
    struct slot *slot = &slots[((address >> 2) + (address >> 12) * 0x9e3779b1) % SLOTS];
    while (slot->launch == launch && slot->address != address) slot = &slots[(slot - slots + 4099) % SLOTS];
    if (slot->launch != launch) *slot = (struct slot){address, launch};
    uint32_t thread = thread_number();
    struct stamp stamp = {now, thread, how & (VOLATILE | ATOMIC), site};
    struct cell *cell = &slot->cell;
    if (conflicts_in_global(cell->write, thread, how)) report(region, use, address, 0, site, cell->write, WRITE, slot->blocks[0]);
    if (use == READ) {
        slot->blocks[1 + remember_read(cell, stamp, !cell->reads[0].time)] = block_number;
        return;
    }
    for (int i = 0; i < 2; i++)
        if (conflicts_in_global(cell->reads[i], thread, how))
            report(region, use, address, 0, site, cell->reads[i], READ, slot->blocks[1 + i]);
    if (!hides_a_plain_write(cell, thread, how)) cell->write = stamp, slot->blocks[0] = block_number;
}
