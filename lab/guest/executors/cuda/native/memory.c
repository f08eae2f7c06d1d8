// The slow half of each check of an access: faults, marks, missing values, and what has been touched.
#include "threads.h"

// A 32-bit offset can wrap back into a region of this size.
#define VAST_BYTES ((uint64_t)1 << 31)
enum { MOST_REGIONS = 1 << 14, LOWEST_ADDRESS = 1 << 16, MISSES_KEPT = 251 };

struct region lab_regions[MOST_REGIONS];
struct region lab_nowhere = {.start = LOWEST_ADDRESS, .end = LOWEST_ADDRESS};
// Addresses that lie in no region. Python clears them before each launch.
uintptr_t lab_misses[MISSES_KEPT];

struct region *lab_look_up(uintptr_t address) {
    uintptr_t *miss = &lab_misses[address % MISSES_KEPT];
    if (address < LOWEST_ADDRESS || *miss == address) return &lab_nowhere;
    for (struct region *region = lab_regions; region < lab_regions + lab_launch.region_count; region++)
        if (region->start <= address && address < region->end) return region;
    lab_request.address = address;
    ask(NEEDS_REGION, 0);
    if (!lab_request.region) *miss = address;
    return lab_request.region ? lab_request.region : &lab_nowhere;
}

void forget_shared_memory(void) {
    for (struct region *region = lab_regions; region < lab_regions + lab_launch.region_count; region++)
        if (region->space == SHARED) __builtin_memset((void *)(region->start + region->shadow), 0, region->end - region->start);
}

INLINE bool holds(struct region *region, uintptr_t address, uint64_t size) {
    return address >= region->start && address <= region->end && size <= region->end - address;
}

// Python lets the kernel go on only if the access may belong to the region before, and it is then left out.
static __attribute__((noinline)) struct region *outside(struct region *region, enum use use, uintptr_t address,
                                                        uintptr_t exact, uint64_t size, uint32_t site) {
    enum stop stop = exact != address && holds(region, exact, size) ? WRAPPED : OUT_OF_BOUNDS;
    // A pointer may start just past its tensor, or before it, as long as its accesses come back.
    if (stop == OUT_OF_BOUNDS && region->start == region->end && region->space != SHARED) {
        struct region *other = lab_look_up(address);
        if (holds(other, address, size)) return other;
        if (region == &lab_nowhere) region = other;
    }
    if (address < region->start && region->space == GLOBAL && region->tolerates_underruns) return NULL;
    lab_request = (struct request){.use = use, .address = address, .size = size, .detail = exact, .region = region};
    ask(stop, site);
    return NULL;
}

// A use has no window until the runtime has seen it once, nor while each access must be searched for races.
INLINE void open_windows(struct region *region) {
    bool is_special = region->shadow || region->lacks_values || region->end - region->start >= VAST_BYTES;
    bool is_watched = region->touched_to[WRITE] && !region->lacks_values && is_sampling_races();
    for (enum use use = READ; use <= WRITE; use++) {
        uintptr_t start = ((region->is_followed_exactly ? region->touched_from[use] : region->start) + 15) / 16 * 16;
        uintptr_t end = region->is_followed_exactly ? region->touched_to[use] : region->end;
        bool is_open = region->touched_to[use] && start < end && !is_watched && !(use == WRITE && region->bytes_until_too_many);
        uint64_t bytes = is_open ? end - start : 0;
        region->windows[use] = (struct window){start, is_special ? 0 : bytes, is_special ? bytes : 0};
    }
}

// Returns the region that the access lies in, or null if it is to be left out.
INLINE struct region *checked(struct region *region, enum use use, uintptr_t address, uintptr_t exact, uint64_t size,
                              uint32_t alignment, uint32_t site) {
    // If a misaligned access starts within its region, a card faults on the alignment, wherever the access ends.
    bool is_misaligned = address & (alignment - 1);
    if (unlikely(!holds(region, address, is_misaligned ? 1 : size) || (exact != address && holds(region, exact, size))))
        if (!(region = outside(region, use, address, exact, size, site))) return NULL;
    if (unlikely(is_misaligned || (use == WRITE && region->space != LOCAL && region->is_read_only))) {
        lab_request = (struct request){.use = use, .address = address, .size = size, .region = region};
        lab_fail(is_misaligned ? MISALIGNED : READ_ONLY, site, alignment);
    }
    if (region->space == SHARED || region->space == LOCAL) return region;
    if (address < region->touched_from[use]) region->touched_from[use] = address;
    if (address + size > region->touched_to[use]) region->touched_to[use] = address + size;
    open_windows(region);
    return region;
}

static void lose_values(struct region *region) {
    region->lacks_values = lab_launch.has_read_missing_values = true;
    region->bytes_until_too_many = 0;
    open_windows(region);
}

static __attribute__((noinline)) void note_marks(struct region *region, uintptr_t address, uint32_t site) {
    if (region->space == GLOBAL) {
        lab_launch.marked_region = region;
        return;
    }
    // Marks that a thread has stored here came from elsewhere.
    bool is_fresh = region->space == SHARED
                        ? region->cells[(address - region->start) >> lab_launch.cell_bits].write < lab_block.started
                        : !lab_launch.marked_region && !lab_launch.marked_site;
    if (is_fresh) lab_launch.marked_region = region->space == SHARED ? region : NULL, lab_launch.marked_site = site;
}

INLINE struct word load(struct region *region, uintptr_t address, uint32_t size, uint32_t how, uint32_t site) {
    if (region->space == SHARED) watch_shared(region, READ, address, size, how, site, false);
    else if (region->space == GLOBAL && region->touched_to[WRITE] && !region->lacks_values) watch_global(region, READ, address, how, site);
    if (how & POLLS || (how & VOLATILE && region->space == GLOBAL)) acquire();
    if (region->lacks_values) return lab_launch.has_read_missing_values = true, (struct word){0, ALL_MARKED};
    uint64_t marks = region->shadow ? ~read_bytes(address + region->shadow, size) & ones(size) : 0;
    if (unlikely(marks)) note_marks(region, address, site);
    return (struct word){read_bytes(address, size), marks};
}

// A tensor's shadow knows only whole bytes. One that is partly written, as by packing, counts as written.
static uint64_t whole_bytes(uint64_t marks) {
    uint64_t bytes = 0;
    for (int shift = 0; shift < 64; shift += 8)
        if ((marks >> shift & 0xff) == 0xff) bytes |= 0xffull << shift;
    return bytes;
}

static __attribute__((noinline)) uint64_t marks_to_keep(struct region *region, uintptr_t address, uint32_t size,
                                                        uint32_t how, uint32_t site, uint64_t marks) {
    if (lab_launch.has_read_missing_values) return lose_values(region), 0;
    marks = whole_bytes(marks);
    lab_request.region = region;
    bool was_marked = region->shadow && read_bytes(address + region->shadow, size) != ones(size);
    if (marks && was_marked && how & UPDATES && region->is_from_cuda_malloc) lab_fail(UPDATES_MARKS, site, 0);
    // From now on, a mark here may be one that the kernel has brought from elsewhere.
    if (marks && !was_marked) region->is_from_cuda_malloc = false;
    if (marks && !region->shadow && !region->takes_no_marks) ask(NEEDS_SHADOW, site), open_windows(region);
    return marks;
}

INLINE void store(struct region *region, uintptr_t address, uint32_t size, uint32_t how, uint32_t site, struct word word) {
    uint64_t marks = word.marks & ones(size);
    if (region->space == GLOBAL && !region->lacks_values) {
        if (unlikely(marks)) marks = marks_to_keep(region, address, size, how, site, marks);
        if (region->bytes_until_too_many > size) region->bytes_until_too_many -= size;
        else if (region->bytes_until_too_many) lose_values(region);
    }
    if (region->lacks_values) return;
    if (region->space != LOCAL) {
        uint64_t old_marks = region->shadow ? ~read_bytes(address + region->shadow, size) & ones(size) : 0;
        bool is_same = old_marks == marks && !((read_bytes(address, size) ^ word.value) & ones(size) & ~marks);
        if (region->space == SHARED) watch_shared(region, WRITE, address, size, how, site, is_same);
        else watch_global(region, is_same || marks ? NO_CHANGE : WRITE, address, how, site);
        if (how & (VOLATILE | ATOMIC) && !is_same) note_progress();
    }
    write_bytes(address, size, word.value);
    if (region->shadow) write_bytes(address + region->shadow, size, ~marks);
}

// With a constant size, the compiler makes each copy of bytes one instruction.
#define FOR_EACH_SIZE(size, statement)                 \
    switch (size) {                                    \
    case 1: { enum { SIZE = 1 }; statement; } break;   \
    case 2: { enum { SIZE = 2 }; statement; } break;   \
    case 4: { enum { SIZE = 4 }; statement; } break;   \
    case 8: { enum { SIZE = 8 }; statement; } break;   \
    default: { uint32_t SIZE = size; statement; }      \
    }

struct word lab_load_slowly(struct region *region, uintptr_t address, uintptr_t exact, uint32_t shape, uint32_t site) {
    uint32_t size = shape & 0xff, how = shape >> 16;
    if (how & (VOLATILE | POLLS)) let_others_run(site);
    region = checked(region, READ, address, exact, size, shape >> 8 & 0xff, site);
    struct word word = {0};
    if (region) FOR_EACH_SIZE(size, word = load(region, address, SIZE, how, site))
    return word;
}

void lab_store_slowly(struct region *region, uintptr_t address, uintptr_t exact, uint32_t shape, uint32_t site,
                      uint64_t value, uint64_t marks) {
    uint32_t size = shape & 0xff, how = shape >> 16;
    if (how & VOLATILE && !(how & ATOMIC)) let_others_run(site);
    region = checked(region, WRITE, address, exact, size, shape >> 8 & 0xff, site);
    if (region) FOR_EACH_SIZE(size, store(region, address, SIZE, how, site, (struct word){value, marks}))
}

// The widest piece that a copy or a fill can take next. It never spans two values that are more narrowly aligned.
INLINE uint32_t piece_of(uintptr_t addresses, uint64_t left) {
    uint32_t size = 8;
    while (size > left || addresses % size) size /= 2;
    return size;
}

void lab_copy(struct region *target, uintptr_t to, uintptr_t exact_to, uint32_t target_alignment, struct region *source,
              uintptr_t from, uintptr_t exact_from, uint32_t source_alignment, uint64_t bytes, uint32_t site) {
    if (!bytes) return;
    source = checked(source, READ, from, exact_from, bytes, source_alignment, site);
    target = checked(target, WRITE, to, exact_to, bytes, target_alignment, site);
    if (!source || !target) return;
    if (target->space == LOCAL && source->space == PARAMETERS) {
        __builtin_memcpy((void *)to, (void *)from, bytes);
        __builtin_memset((void *)(to + target->shadow), 0xff, bytes);
        return;
    }
    bool is_backward = to > from && to - from < bytes;
    for (uint64_t done = 0, size; done < bytes; done += size) {
        size = is_backward ? 1 : piece_of((to + done) | (from + done), bytes - done);
        uint64_t at = is_backward ? bytes - 1 - done : done;
        FOR_EACH_SIZE(size, store(target, to + at, SIZE, 0, site, load(source, from + at, SIZE, 0, site)))
    }
}

void lab_fill(struct region *target, uintptr_t to, uintptr_t exact, uint32_t alignment, uint64_t value, uint64_t marks,
              uint64_t bytes, uint32_t site) {
    if (!bytes || !(target = checked(target, WRITE, to, exact, bytes, alignment, site))) return;
    struct word word = {value * 0x0101010101010101, marks * 0x0101010101010101};
    for (uint64_t done = 0, size; done < bytes; done += size) {
        size = piece_of(to + done, bytes - done);
        FOR_EACH_SIZE(size, store(target, to + done, SIZE, 0, site, word))
    }
}

struct word lab_space_of(uint32_t site, uintptr_t address) { return (struct word){lab_look_up(address)->space}; }
