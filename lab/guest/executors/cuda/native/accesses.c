// The quick half of each check, and the ways in which threads wait. This file is inlined into every kernel.
#include "threads.h"
#define INLINED __attribute__((always_inline))

INLINED struct region *lab_region_at(struct region **remembered, uintptr_t address) {
    struct region *region = *remembered;
    if (unlikely(address - region->start >= region->end - region->start)) *remembered = region = lab_look_up(address);
    return region;
}

INLINED void lab_enter_array(struct region *region, uintptr_t start, uint64_t size) {
    region->start = start, region->end = start + size;
    region->windows[READ] = region->windows[WRITE] = (struct window){start, 0, size};
    region->shadow = STACKS_BYTES, region->lacks_values = false, region->space = LOCAL;
    __builtin_memset((void *)(start + STACKS_BYTES), 0, size);
}

// An aligned access cannot lie across the start of a window, so its last byte tells.
INLINE bool lies_within(uintptr_t start, uint64_t bytes, uintptr_t address, uint32_t size, uint32_t alignment) {
    bool starts_within = alignment >= size || address >= start;
    return __builtin_expect(address + size - 1 - start < bytes && starts_within && address % alignment == 0, 1);
}

// `exact` is what the address would be if no 32-bit integer had wrapped.
INLINED struct word lab_load(struct region *region, uintptr_t address, uintptr_t exact, uint32_t size,
                             uint32_t alignment, uint32_t how, uint32_t site) {
    struct window *window = &region->windows[READ];
    if (!(how & (VOLATILE | ATOMIC))) {
        if (lies_within(window->start, window->plain_bytes, address, size, alignment))
            return (struct word){read_bytes(address, size), 0};
        if (lies_within(window->start, window->special_bytes, address, size, alignment) && exact == address) {
            if (region->lacks_values) return (struct word){0, ALL_MARKED};
            if (!region->shadow || read_bytes(address + region->shadow, size) == ones(size))
                return (struct word){read_bytes(address, size), 0};
        }
    }
    return lab_load_slowly(region, address, exact, shape_of(size, alignment, how), site);
}

INLINED void lab_store(struct region *region, uintptr_t address, uintptr_t exact, uint32_t size, uint32_t alignment,
                       uint32_t how, uint32_t site, uint64_t value, uint64_t marks) {
    struct window *window = &region->windows[WRITE];
    if (!(how & (VOLATILE | ATOMIC))) {
        if (lies_within(window->start, window->special_bytes, address, size, alignment) && exact == address) {
            if (region->lacks_values) return;
            if (!unlikely(marks)) {
                if (region->shadow) write_bytes(address + region->shadow, size, UINT64_MAX);
                return write_bytes(address, size, value);
            }
        } else if (lies_within(window->start, window->plain_bytes, address, size, alignment) && !unlikely(marks)) {
            return write_bytes(address, size, value);
        }
    }
    lab_store_slowly(region, address, exact, shape_of(size, alignment, how), site, value, marks);
}

INLINE bool may_race(stamp earlier, struct thread *thread) {
    return earlier >= thread->ordered_until && thread_in(earlier) != thread->number;
}

// These two are for an access that is known to be to shared memory. `races.c` has the whole rule.
INLINED struct word lab_load_shared(struct region *region, uintptr_t address, uintptr_t exact, uint32_t size,
                                    uint32_t alignment, uint32_t how, uint32_t site, uint32_t cell_bytes) {
    struct thread *thread = lab_block.current;
    if (!(how & (VOLATILE | ATOMIC)) && lies_within(region->start, region->end - region->start, address, size, alignment)) {
        struct cell *cells = region->cells + (address - region->start) / cell_bytes;
        bool is_quick = read_bytes(address + region->shadow, size) == ones(size);
        for (uint32_t i = 0; i < size / cell_bytes; i++) is_quick &= !may_race(cells[i].write, thread);
        if (__builtin_expect(is_quick, 1)) {
            stamp own = lab_block.now | stamp_of(site, 0) | thread->number;
            for (uint32_t i = 0; i < size / cell_bytes; i++) cells[i].reads[may_race(cells[i].reads[0], thread)] = own;
            return (struct word){read_bytes(address, size), 0};
        }
    }
    return lab_load_slowly(region, address, exact, shape_of(size, alignment, how), site);
}

INLINED void lab_store_shared(struct region *region, uintptr_t address, uintptr_t exact, uint32_t size, uint32_t alignment,
                              uint32_t how, uint32_t site, uint32_t cell_bytes, uint64_t value, uint64_t marks) {
    struct thread *thread = lab_block.current;
    if (!(how & (VOLATILE | ATOMIC)) && lies_within(region->start, region->end - region->start, address, size, alignment)) {
        struct cell *cells = region->cells + (address - region->start) / cell_bytes;
        bool is_quick = true;
        for (uint32_t i = 0; i < size / cell_bytes; i++)
            is_quick &= !(may_race(cells[i].write, thread) | may_race(cells[i].reads[0], thread) | may_race(cells[i].reads[1], thread));
        if (__builtin_expect(is_quick, 1)) {
            stamp own = lab_block.now | stamp_of(site, 0) | thread->number;
            for (uint32_t i = 0; i < size / cell_bytes; i++) cells[i].write = own;
            write_bytes(address + region->shadow, size, ~marks);
            return write_bytes(address, size, value);
        }
    }
    lab_store_slowly(region, address, exact, shape_of(size, alignment, how), site, value, marks);
}

// Each of the next five takes its site, and then a value and its marks for each argument.

INLINED struct word lab_barrier(uint32_t site, uint64_t bit, uint64_t id, uint64_t unused, uint64_t expected,
                                uint64_t also_unused, uint64_t vote, uint64_t marks) {
    struct barrier *barrier = &lab_block.barriers[lab_block.current->barrier = id % BARRIERS];
    barrier->arrived++, barrier->expected = expected;
    if (vote | marks) barrier->votes.value += vote, barrier->votes.marks |= marks ? ALL_MARKED : 0;
    lab_block.current->waits_at = bit;
    wait_among(&lab_block.warp->at_barrier, site);
    return lab_block.current->given;
}

// Waits for the lanes of the mask, and returns those that have come.
INLINED struct word lab_meet(uint32_t site, uint64_t mask, uint64_t masks_marks, uint64_t value, uint64_t marks) {
    if (unlikely(masks_marks)) lab_fail(USES_MARKS, site, true);
    if (unlikely(mask != UINT32_MAX && !(mask >> own_lane() & 1))) lab_fail(NOT_IN_MASK, site, mask);
    lab_block.current->mask = mask, lab_block.current->given = (struct word){value, marks};
    wait_among(&lab_block.warp->meeting, site);
    return (struct word){lab_block.met_with[own_lane()]};
}

// What a lane gave at the last meeting.
INLINED struct word lab_peer(uint32_t site, uint64_t lane, uint64_t marks) {
    if (__builtin_expect(!marks && lab_block.met_with[own_lane()] >> lane % WARP & 1, 1)) return lab_block.exchanged[lane % WARP];
    if (!marks) lab_launch.marked_region = NULL, lab_launch.marked_site = site;
    return (struct word){0, ALL_MARKED};
}

// The lowest bit of what each lane gave.
INLINED struct word lab_votes(uint32_t site) { return lab_block.votes[own_lane()]; }

INLINED struct word lab_copy_at_once(uint32_t site) { return (struct word){0}; }

INLINED void lab_pass_barriers(uint64_t bit) {
    struct warp *warp = lab_block.warp;
    if (!(warp->has_passed & bit)) warp->has_passed |= bit, warp->first_to_pass[__builtin_ctzll(bit)] = lab_block.current;
}

// A thread that can wait has a stack of its own, and never returns from it.
INLINED void lab_end_thread(void) {
    lab_block.warp->alive &= ~(1u << own_lane());
    switch_to_next(&lab_block.current->context);
}

// A value is about to decide an address or a branch.
INLINED void lab_decide(uint64_t marks, uint32_t site, uint32_t is_branch) {
    if (unlikely(marks)) lab_fail(USES_MARKS, site, is_branch);
}

// A card gives an unspecified result where x86-64 raises a signal.
INLINED void lab_divide(uint32_t is_by_zero, uint32_t site) {
    if (unlikely(is_by_zero)) lab_launch.marked_region = NULL, lab_launch.marked_site = site;
}

INLINED void lab_leave_an_array(uint32_t site) {
    if (!lab_launch.site_outside_an_array) lab_launch.site_outside_an_array = site;
}

INLINED void lab_check_arrays(void) {
    if (unlikely(lab_launch.site_outside_an_array)) lab_fail(LEAVES_AN_ARRAY, lab_launch.site_outside_an_array, 0);
}

INLINED void lab_for_each_thread(void (*run)(void)) {
    struct dim3 block = blockDim;
    for (uint32_t z = 0; z < block.z; z++)
        for (uint32_t y = 0; y < block.y; y++) {
            threadIdx.y = y, threadIdx.z = z;
            for (uint32_t x = 0; x < block.x; x++) threadIdx.x = x, run();
        }
}

INLINED void lab_refuse_if(uint32_t condition, uint32_t site, const char *what) {
    if (unlikely(condition)) lab_fail(UNSUPPORTED, site, (uintptr_t)what);
}
