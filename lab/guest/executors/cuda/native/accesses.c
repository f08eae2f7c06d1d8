// The quick half of each check. This file is inlined into every kernel.
#include "runtime.h"
#define INLINED __attribute__((always_inline))

INLINED struct region *lab_region_at(struct region **remembered, uintptr_t address) {
    struct region *region = *remembered;
    if (unlikely(address - region->start >= region->end - region->start)) *remembered = region = lab_look_up(address);
    return region;
}

INLINED void lab_enter_array(struct region *region, uintptr_t start, uint64_t size) {
    region->start = region->quick_from[READ] = region->quick_from[WRITE] = start;
    region->end = region->touched_to[READ] = region->touched_to[WRITE] = start + size;
    region->shadow = STACKS_BYTES, region->is_special = true, region->lacks_values = false, region->space = LOCAL;
    __builtin_memset((void *)(start + STACKS_BYTES), 0, size);
}

INLINE bool is_quick(struct region *region, enum use use, uintptr_t address, uint32_t size, uint32_t alignment) {
    if (unlikely(address < region->quick_from[use] || address > region->end - size || address % alignment)) return false;
    if (address + size > region->touched_to[use]) region->touched_to[use] = address + size;
    return true;
}

// `exact` is what the address would be if no 32-bit integer had wrapped.
INLINED struct word lab_load(struct region *region, uintptr_t address, uintptr_t exact, uint32_t size,
                             uint32_t alignment, uint32_t how, uint32_t site) {
    if (!(how & (VOLATILE | ATOMIC)) && is_quick(region, READ, address, size, alignment)) {
        if (!region->is_special) return (struct word){read_bytes(address, size), 0};
        if (exact == address) {
            if (region->lacks_values) return (struct word){0, ALL_MARKED};
            if (!region->shadow || read_bytes(address + region->shadow, size) == ones(size))
                return (struct word){read_bytes(address, size), 0};
        }
    }
    return lab_load_slowly(region, address, exact, shape_of(size, alignment, how), site);
}

INLINED void lab_store(struct region *region, uintptr_t address, uintptr_t exact, uint32_t size, uint32_t alignment,
                       uint32_t how, uint32_t site, uint64_t value, uint64_t marks) {
    if (!(how & (VOLATILE | ATOMIC)) && is_quick(region, WRITE, address, size, alignment)) {
        if (!region->is_special) {
            if (!unlikely(marks)) return write_bytes(address, size, value);
        } else if (exact == address) {
            if (region->lacks_values) return;
            if (!unlikely(marks)) {
                if (region->shadow) write_bytes(address + region->shadow, size, UINT64_MAX);
                return write_bytes(address, size, value);
            }
        }
    }
    lab_store_slowly(region, address, exact, shape_of(size, alignment, how), site, value, marks);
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
