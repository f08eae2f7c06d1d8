// What a kernel's checked code and the runtime share. `runtime.py` declares the same structs, field for field.
//
// Every value has marks: a bit of them is set where the value's bit was never written, or has no value.
// A site is the number of a place in the kernel's source.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define ALL_MARKED UINT64_MAX
#define NEVER UINTPTR_MAX

struct dim3 {
    uint32_t x, y, z;
};
struct word {
    uint64_t value, marks;
};

// A store that changes nothing, or stores only marked bytes, races with nothing in global memory.
enum use { READ, WRITE, NO_CHANGE };
// `lowering/accesses.py` has the same flags.
enum how {
    VOLATILE = 1,
    ATOMIC = 2,
    // The thread acts on what it reads, so this may be how it waits for another.
    POLLS = 4,
    // A store to the address that its value was loaded from.
    UPDATES = 8,
};
enum space { NOWHERE, GLOBAL, SHARED, LOCAL, PARAMETERS };

// One thread's access, as the search for races remembers it: its time, its site, how it was made, and the thread.
typedef uint64_t stamp;
INLINE stamp stamp_at(uint32_t time) { return (stamp)time << 32; }
INLINE stamp stamp_of(uint32_t site, uint32_t how) { return site << 12 | (how & (VOLATILE | ATOMIC)) << 10; }
INLINE uint32_t site_in(stamp stamp) { return (uint32_t)stamp >> 12; }
INLINE uint32_t how_in(stamp stamp) { return stamp >> 10 & 3; }
INLINE uint32_t thread_in(stamp stamp) { return stamp & 1023; }

// The latest write to some bytes, and the reads of two threads since.
struct cell {
    stamp write, reads[2];
};

// The bytes in which one use needs no call of the runtime. They start on a 16-byte boundary.
struct window {
    uintptr_t start;
    // At most one of these is not 0. A region is special if it has a shadow, lacks values or is vast.
    uint64_t plain_bytes, special_bytes;
};

// An allocation, a variable or a local array.
struct region {
    uintptr_t start, end;
    struct window windows[2];
    // The distance from a byte to its shadow, whose bits are set where they are not marked. 0 without a shadow.
    uintptr_t shadow;
    bool lacks_values;
    uint8_t space;
    // Local arrays have none of the fields below.
    bool is_read_only, takes_no_marks, is_from_cuda_malloc, tolerates_underruns;
    // Whether `touched_from` and `touched_to` must cover every access. Otherwise they cover at least one.
    bool is_followed_exactly;
    uintptr_t touched_from[2], touched_to[2];
    // A sparse tensor loses its values once this many of its bytes have been written. 0 for any other.
    uint64_t bytes_until_too_many;
    struct cell *cells;
};

// Why the runtime has stopped and returned to Python, which lets it go on after the first five.
enum stop {
    TIME_PASSED,
    NEEDS_REGION,
    NEEDS_SHADOW,
    PRINTS,
    RACES,
    FINISHED,
    OUT_OF_BOUNDS,
    MISALIGNED,
    WRAPPED,
    READ_ONLY,
    LEAVES_AN_ARRAY,
    USES_MARKS,
    UPDATES_MARKS,
    FAILS_ASSERT,
    TRAPS,
    SKIPS_BARRIER,
    NOT_IN_MASK,
    DEADLOCKS,
    WAITS,
    OVERFLOWS_STACK,
    UNSUPPORTED,
};

extern struct launch {
    struct dim3 grid, block;
    // Runs the current thread, and all threads of the current block in turn. The latter is null if threads can wait.
    void (*run_thread)(void), (*run_block)(void);
    void (*prepare)(void);
    char *stacks;
    uint64_t stack_bytes;
    // A cell of shared memory stands for 2 to the power of this many bytes.
    uint32_t cell_bits;
    bool starts_at_the_last_block;

    bool has_read_missing_values, has_sampled_races;
    uint32_t region_count;
    // Where marks have last come from: a region, or else the site that has made them.
    struct region *marked_region;
    uint32_t marked_site;
    // A site at which LLVM's own check has found an index outside an array. The optimizer may have removed the access.
    uint32_t site_outside_an_array;
} lab_launch;

extern struct request {
    uint32_t stop, site, use, other_site, other_thread, other_use;
    uint64_t address, size, detail, other_block;
    struct region *region;
} lab_request;

extern struct dim3 threadIdx, blockIdx, blockDim, gridDim;
extern struct region lab_nowhere;

#define MOST_THREADS 1024
// The shadow of all stacks follows them, at this distance.
#define STACKS_BYTES ((uintptr_t)2 << 30)

struct region *lab_look_up(uintptr_t address);
struct word lab_load_slowly(struct region *, uintptr_t address, uintptr_t exact, uint32_t shape, uint32_t site);
void lab_store_slowly(struct region *, uintptr_t address, uintptr_t exact, uint32_t shape, uint32_t site,
                      uint64_t value, uint64_t marks);
_Noreturn void lab_fail(enum stop, uint32_t site, uint64_t detail);

// An access's size, alignment and flags, in one argument.
INLINE uint32_t shape_of(uint32_t size, uint32_t alignment, uint32_t how) { return size | alignment << 8 | how << 16; }

INLINE uint64_t read_bytes(uintptr_t address, uint32_t size) {
    uint64_t value = 0;
    __builtin_memcpy(&value, (void *)address, size);
    return value;
}
INLINE void write_bytes(uintptr_t address, uint32_t size, uint64_t value) {
    __builtin_memcpy((void *)address, &value, size);
}
INLINE uint64_t ones(uint32_t size) { return UINT64_MAX >> (64 - 8 * size); }
