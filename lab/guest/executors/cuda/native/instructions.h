// What the intrinsics and inline assembly are made of. This code becomes part of a kernel before the checks are added.
#pragma once
#include "runtime.h"

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;

// The instrumenter turns `lab_call_NAME` into a call of the runtime's `lab_NAME`, with a site and with marks.
u64 lab_call_barrier(u64 id, u64 threads, u64 vote), lab_call_arrive(u64 id, u64 threads);
u64 lab_call_meet(u64 mask, u64 value), lab_call_peer(u64 lane), lab_call_votes(void), lab_call_active_lanes(void);
u64 lab_call_pause(void), lab_call_clock(void), lab_call_print(u64 format, u64 arguments), lab_call_space_of(u64 address);
_Noreturn u64 lab_call_fail_assert(u64 text), lab_call_trap(void), lab_call_unsupported_here(u64 text);
u64 lab_call_copy_at_once(void);
extern char lab_dynamic_shared[];
// A card sets this much aside in each block, and cooperative groups use it.
static _Alignas(16) char reserved_shared[1024] __asm__("reserved.in_shared");

enum rounding { NEAREST, TOWARD_ZERO, DOWNWARD, UPWARD };
__attribute__((const)) u64 lab_pure_narrow(double, int exponent_bits, int fraction_bits, enum rounding,
                                           bool has_infinities, bool saturates);
__attribute__((const)) double lab_pure_widen(u64, int exponent_bits, int fraction_bits, bool has_infinities);

#define REINTERPRET(To, From, value) ((union { From from; To to; }){.from = (value)}.to)

// A register's bits as a number, and a number as a register's bits.
INLINE float from_f16(u64 bits) { return REINTERPRET(_Float16, u16, bits); }
INLINE float from_bf16(u64 bits) { return REINTERPRET(float, u32, (u32)bits << 16); }
INLINE float from_f32(u64 bits) { return REINTERPRET(float, u32, bits); }
INLINE double from_f64(u64 bits) { return REINTERPRET(double, u64, bits); }
INLINE float from_e4m3(u64 bits) { return lab_pure_widen((u8)bits, 4, 3, false); }
INLINE float from_e5m2(u64 bits) { return from_f16(bits << 8); }
INLINE u64 to_f32(float x) { return REINTERPRET(u32, float, x); }
INLINE u64 to_f64(double x) { return REINTERPRET(u64, double, x); }
INLINE u64 to_f16(float x) { return REINTERPRET(u16, _Float16, x); }
INLINE u64 to_bf16(float x) {
    u32 bits = to_f32(x), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return x != x ? 0x7fff : rounded;
}

// These saturate, and turn NaN into 0.
s32 saturated_s32(double) __asm__("llvm.fptosi.sat.i32.f64");
u32 saturated_u32(double) __asm__("llvm.fptoui.sat.i32.f64");
s64 saturated_s64(double) __asm__("llvm.fptosi.sat.i64.f64");
u64 saturated_u64(double) __asm__("llvm.fptoui.sat.i64.f64");

#define SMALLER(a, b) __builtin_elementwise_min(a, b)
#define LARGER(a, b) __builtin_elementwise_max(a, b)
INLINE s64 clamped(s64 x, s64 lowest, s64 highest) { return SMALLER(LARGER(x, lowest), highest); }
INLINE double within_0_and_1(double x) { return __builtin_fmin(__builtin_fmax(x, 0), 1); }

INLINE u32 lane_number(void) { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

// An address in shared memory has 32 bits. All of a kernel's shared variables lie near its dynamic shared memory.
INLINE u64 to_shared(u64 address) { return (u32)(address - (u64)lab_dynamic_shared + (1 << 30)); }
INLINE u64 from_shared(u64 offset) { return (u64)lab_dynamic_shared + (u32)offset - (1 << 30); }

enum shuffle { UP, DOWN, BFLY, IDX };
struct shuffled {
    u32 value, is_in_range;
};
INLINE struct shuffled shuffle(enum shuffle mode, u32 mask, u32 value, u32 step, u32 shape) {
    s32 lane = lane_number(), segment = shape >> 8 & 31, limit = (lane & segment) | (shape & 31 & ~segment);
    s32 by = step & 31, from = mode == UP ? lane - by : mode == DOWN ? lane + by : lane ^ by;
    if (mode == IDX) from = (lane & segment) | (by & ~segment);
    bool is_in_range = mode == UP ? from >= limit : from <= limit;
    lab_call_meet(mask, value);
    return (struct shuffled){lab_call_peer(is_in_range ? from : lane), is_in_range};
}

INLINE u32 vote_ballot(u32 mask, bool vote) { return lab_call_meet(mask, vote), lab_call_votes(); }
INLINE u32 vote_any(u32 mask, bool vote) { return vote_ballot(mask, vote) != 0; }
INLINE u32 vote_all(u32 mask, bool vote) { return vote_ballot(mask, !vote) == 0; }
INLINE u32 vote_uni(u32 mask, bool vote) { return vote_all(mask, vote) | !vote_any(mask, vote); }

// Folds what the lanes of the mask give. `step` may use `lane`, `peer` and `result`.
#define OVER_LANES(T, mask, given, first, step)                            \
    ({                                                                     \
        u32 left = lab_call_meet(mask, given);                             \
        T result = first;                                                  \
        for (; left; left &= left - 1) {                                   \
            u32 lane = __builtin_ctz(left);                                \
            T peer = lab_call_peer(lane);                                  \
            result = step;                                                 \
        }                                                                  \
        result;                                                            \
    })
INLINE u32 match_any(u32 mask, u64 value) { return OVER_LANES(u64, mask, value, 0, result | (u64)(peer == value) << lane); }
INLINE u32 match_all(u32 mask, u64 value) { return OVER_LANES(u64, mask, value, mask, peer == value ? result : 0); }
#define REDUCTIONS(T)                                                                                         \
    INLINE T redux_add_##T(u32 mask, T x) { return OVER_LANES(T, mask, x, 0, result + peer); }                \
    INLINE T redux_min_##T(u32 mask, T x) { return OVER_LANES(T, mask, x, x, SMALLER(result, peer)); }        \
    INLINE T redux_max_##T(u32 mask, T x) { return OVER_LANES(T, mask, x, x, LARGER(result, peer)); }         \
    INLINE T redux_and_##T(u32 mask, T x) { return OVER_LANES(T, mask, x, x, result & peer); }                \
    INLINE T redux_or_##T(u32 mask, T x) { return OVER_LANES(T, mask, x, x, result | peer); }                 \
    INLINE T redux_xor_##T(u32 mask, T x) { return OVER_LANES(T, mask, x, 0, result ^ peer); }
REDUCTIONS(u32)
REDUCTIONS(s32)

// Each lane loads one row of up to four matrices of 8 by 8, and gets two neighbouring elements of each matrix.
INLINE void load_matrices(u32 *results, int count, bool transposes, u64 address) {
    typedef u64 __attribute__((aligned(16))) First;
    u32 lane = lane_number(), group = lane / 4, pair = lane % 4;
    u64 halves[2] = {0, 0};
    if (lane < 8 * count) halves[0] = *(First *)address, halves[1] = ((u64 *)address)[1];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        lab_call_meet(~0u, halves[half]);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (i >= count) continue;
            u32 got = lab_call_peer(8 * i + (transposes ? 2 * pair : group)) >> (transposes ? group % 4 * 16 : pair % 2 * 32);
            if (transposes) got = (u16)got | (u32)(lab_call_peer(8 * i + 2 * pair + 1) >> group % 4 * 16) << 16;
            results[i] = !half || (transposes ? group / 4 : pair / 2) ? got : results[i];
        }
    }
}

// Adds the product of 16 by 8 and 8 by 8 elements. A lane has two neighbours of row `lane / 4`, and of the eighth after.
INLINE void multiply_matrices(float *sums, bool is_bf16, u32 upper, u32 lower, u32 column) {
    u32 lane = lane_number();
    u64 rows[4];
    lab_call_meet(~0u, (u64)lower << 32 | upper);
#pragma unroll
    for (int k = 0; k < 4; k++) rows[k] = lab_call_peer(lane / 4 * 4 + k);
    lab_call_meet(~0u, column);
#pragma unroll
    for (int each = 0; each < 8; each++) {
        u64 columns = lab_call_peer(lane % 4 * 8 + each);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            u16 a = rows[each % 4] >> 16 * i, b = columns >> 16 * (i % 2);
            sums[i / 2 * 2 + each / 4] += is_bf16 ? from_bf16(a) * from_bf16(b) : from_f16(a) * from_f16(b);
        }
    }
}

// Only one thread runs at a time, so an atomic is a load and a store. The instrumenter knows the two as a pair by their
// ordering. `new_value` may use `old`.
#define UPDATE(T, address, new_value)                                      \
    ({                                                                     \
        T old, *place = (T *)(address);                                    \
        __atomic_load(place, &old, __ATOMIC_SEQ_CST);                      \
        T updated = new_value;                                             \
        __atomic_store(place, &updated, __ATOMIC_SEQ_CST);                 \
        old;                                                               \
    })

// Copies `given` bytes, and fills the rest with zeros. The call tells the lab that the kernel has such a copy.
#define COPY_AND_FILL(size, to, from, given)                                                       \
    ({                                                                                             \
        typedef struct __attribute__((aligned(size))) { char bytes[size]; } Piece;                 \
        lab_call_copy_at_once();                                                                   \
        if (given >= size) *(Piece *)to = *(Piece *)from;                                          \
        else *(Piece *)to = (Piece){0}, __builtin_memcpy((void *)to, (void *)from, given);         \
    })

// A selector's highest bit spreads the sign of its byte.
INLINE u32 permuted(u32 low, u32 high, u32 selectors) {
    u64 bytes = (u64)high << 32 | low;
    u32 result = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        u8 byte = bytes >> 8 * (selectors >> 4 * i & 7);
        result |= (u32)(selectors >> 4 * i & 8 ? (u8)((s8)byte >> 7) : byte) << 8 * i;
    }
    return result;
}

INLINE u32 looked_up(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
#pragma unroll
    for (int row = 0; row < 8; row++)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

// A card's shifts do not wrap their distance.
INLINE u64 shifted_left(u64 x, u32 by) { return by < 64 ? x << by : 0; }
INLINE u64 shifted_right(u64 x, u32 by) { return by < 64 ? x >> by : 0; }
INLINE u64 lowest_bits(u32 count) { return shifted_left(1, count) - 1; }
INLINE u32 leading_zeros(u64 x, int bits) { return __builtin_clzg(x, 64) - (64 - bits); }

INLINE u32 dot_product(u32 a, bool is_a_signed, u32 b, bool is_b_signed, u32 sum) {
#pragma unroll
    for (int shift = 0; shift < 32; shift += 8)
        sum += (is_a_signed ? (s8)(a >> shift) : (u8)(a >> shift)) * (is_b_signed ? (s8)(b >> shift) : (u8)(b >> shift));
    return sum;
}
