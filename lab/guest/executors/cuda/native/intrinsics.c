// CUDA's intrinsics, which its headers only declare. One that is missing here is unsupported if a thread reaches it.
// Those that round in another direction than to the nearest are left out, except for conversions.
#include "instructions.h"

float expf(float), exp10f(float), logf(float), log2f(float), log10f(float), powf(float, float);
float sinf(float), cosf(float), tanf(float), tanhf(float);
double sin(double), cos(double);

// clang turns some intrinsics into LLVM's, and `llvm.nvvm.a.b` becomes `nvvm_a_b`.
void nvvm_barrier_cta_sync_aligned_all(u32 id) { lab_call_barrier(id, 0, 0); }
void nvvm_barrier_cta_sync_all(u32 id) { lab_call_barrier(id + 16, 0, 0); }
void nvvm_barrier_cta_sync_count(u32 id, u32 threads) { lab_call_barrier(id, threads, 0); }
void nvvm_bar_warp_sync(u32 mask) { lab_call_meet(mask, 0); }
int __syncthreads_count(int vote) { return lab_call_barrier(0, 0, vote != 0); }
int __syncthreads_or(int vote) { return __syncthreads_count(vote) != 0; }
int __syncthreads_and(int vote) { return __syncthreads_count(!vote) == 0; }
void __threadfence(void) {}
void __threadfence_block(void) {}
void __threadfence_system(void) {}

#define SHUFFLE(name, mode) \
    u32 __nvvm_shfl_##name##_sync(u32 mask, u32 x, u32 step, u32 shape) { return shuffle(mode, mask, x, step, shape).value; }
SHUFFLE(up, UP) SHUFFLE(down, DOWN) SHUFFLE(bfly, BFLY) SHUFFLE(idx, IDX)
#define VOTE(name) u32 __nvvm_vote_##name##_sync(u32 mask, int vote) { return vote_##name(mask, vote); }
VOTE(ballot) VOTE(any) VOTE(all) VOTE(uni)
u32 __ballot(int vote) { return vote_ballot(lab_call_active_lanes(), vote); }
u32 __any(int vote) { return vote_any(lab_call_active_lanes(), vote); }
u32 __all(int vote) { return vote_all(lab_call_active_lanes(), vote); }
#define MATCH(bits)                                                                        \
    u32 __match##bits##_any_sync(u32 mask, u##bits x) { return match_any(mask, x); }       \
    u32 __match##bits##_all_sync(u32 mask, u##bits x, int *are_equal) {                    \
        u32 lanes = match_all(mask, x);                                                    \
        return *are_equal = lanes != 0, lanes;                                             \
    }
MATCH(32) MATCH(64)
#define REDUCE(name)                                                                                    \
    u32 __reduce_##name##_sync_unsigned_impl(u32 mask, u32 x) { return redux_##name##_u32(mask, x); }   \
    s32 __reduce_##name##_sync_signed_impl(u32 mask, s32 x) { return redux_##name##_s32(mask, x); }
REDUCE(add) REDUCE(min) REDUCE(max) REDUCE(and) REDUCE(or) REDUCE(xor)

#define IN_EACH_SCOPE(define, name, ...) define(name, __VA_ARGS__) define(name##_block, __VA_ARGS__) define(name##_system, __VA_ARGS__)
#define UPDATING(name, T, new_value) T name(T *address, T x) { return UPDATE(T, address, new_value); }
#define SWAPPING(name, T) T name(T *address, T expected, T x) { return UPDATE(T, address, old == expected ? x : old); }
#define ATOMIC(prefix, name, T, new_value) IN_EACH_SCOPE(UPDATING, __##prefix##Atomic##name, T, new_value)
#define FLOAT_ATOMICS(prefix, T) ATOMIC(prefix, Add, T, old + x) ATOMIC(prefix, Exch, T, x)
#define INTEGER_ATOMICS(prefix, T)                                                               \
    FLOAT_ATOMICS(prefix, T) IN_EACH_SCOPE(SWAPPING, __##prefix##AtomicCAS, T)                   \
    ATOMIC(prefix, Min, T, SMALLER(old, x)) ATOMIC(prefix, Max, T, LARGER(old, x))               \
    ATOMIC(prefix, And, T, old & x) ATOMIC(prefix, Or, T, old | x) ATOMIC(prefix, Xor, T, old ^ x)
FLOAT_ATOMICS(f, float) FLOAT_ATOMICS(d, double)
INTEGER_ATOMICS(i, s32) INTEGER_ATOMICS(u, u32) INTEGER_ATOMICS(ill, s64) INTEGER_ATOMICS(ll, s64) INTEGER_ATOMICS(ull, u64)
ATOMIC(u, Inc, u32, old >= x ? 0 : old + 1) ATOMIC(u, Dec, u32, (old == 0) | (old > x) ? x : old - 1)
SWAPPING(__usAtomicCAS, u16)

#define FAST(name) float __##name(float x) { return name(x); }
FAST(expf) FAST(exp10f) FAST(logf) FAST(log2f) FAST(log10f) FAST(sinf) FAST(cosf) FAST(tanf) FAST(tanhf)
float __powf(float x, float y) { return powf(x, y); }
float __fdividef(float x, float y) { return x / y; }
float fdividef(float x, float y) { return x / y; }
double fdivide(double x, double y) { return x / y; }
float __saturatef(float x) { return within_0_and_1(x); }
float __frsqrt_rn(float x) { return 1 / __builtin_sqrt(x); }
void __sincosf(float x, float *sine, float *cosine) { *sine = sinf(x), *cosine = cosf(x); }
void sincosf(float x, float *sine, float *cosine) { __sincosf(x, sine, cosine); }
void sincos(double x, double *sine, double *cosine) { *sine = sin(x), *cosine = cos(x); }
float __fmaf_rn(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
float __fmaf_ieee_rn(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
double __fma_rn(double x, double y, double z) { return __builtin_fma(x, y, z); }
#define ARITHMETIC(prefix, T)                                         \
    T __##prefix##add_rn(T x, T y) { return x + y; }                  \
    T __##prefix##sub_rn(T x, T y) { return x - y; }                  \
    T __##prefix##mul_rn(T x, T y) { return x * y; }                  \
    T __##prefix##div_rn(T x, T y) { return x / y; }                  \
    T __##prefix##rcp_rn(T x) { return 1 / x; }                       \
    T __##prefix##sqrt_rn(T x) { return __builtin_elementwise_sqrt(x); }
ARITHMETIC(f, float) ARITHMETIC(d, double)

#define TO_INTEGER(from, name, T, mode, round) T __##from##2##name##_##mode(from x) { return saturated_##T(round(x)); }
#define TO_FLOAT(name, T, mode, rounding) \
    float __##name##2float_##mode(T x) { return rounding == NEAREST ? x : from_f32(lab_pure_narrow(x, 8, 23, rounding, true, false)); }
#define TO_INTEGERS(from, ...) \
    TO_INTEGER(from, int, s32, __VA_ARGS__) TO_INTEGER(from, uint, u32, __VA_ARGS__) \
    TO_INTEGER(from, ll, s64, __VA_ARGS__) TO_INTEGER(from, ull, u64, __VA_ARGS__)
#define CONVERSIONS(mode, round, rounding)                                                                  \
    TO_INTEGERS(float, mode, round) TO_INTEGERS(double, mode, round) TO_FLOAT(double, double, mode, rounding) \
    TO_FLOAT(int, s32, mode, rounding) TO_FLOAT(uint, u32, mode, rounding)                                  \
    TO_FLOAT(ll, s64, mode, rounding) TO_FLOAT(ull, u64, mode, rounding)
CONVERSIONS(rn, __builtin_rint, NEAREST) CONVERSIONS(rz, __builtin_trunc, TOWARD_ZERO)
CONVERSIONS(rd, __builtin_floor, DOWNWARD) CONVERSIONS(ru, __builtin_ceil, UPWARD)
double __int2double_rn(s32 x) { return x; }
double __uint2double_rn(u32 x) { return x; }
double __ll2double_rn(s64 x) { return x; }
double __ull2double_rn(u64 x) { return x; }
u32 __float_as_int(float x) { return to_f32(x); }
u32 __float_as_uint(float x) { return to_f32(x); }
float __int_as_float(u32 x) { return from_f32(x); }
float __uint_as_float(u32 x) { return from_f32(x); }
u64 __double_as_longlong(double x) { return to_f64(x); }
double __longlong_as_double(u64 x) { return from_f64(x); }
u32 __double2hiint(double x) { return to_f64(x) >> 32; }
u32 __double2loint(double x) { return to_f64(x); }
double __hiloint2double(u32 high, u32 low) { return from_f64((u64)high << 32 | low); }

int __popc(u32 x) { return __builtin_popcount(x); }
int __popcll(u64 x) { return __builtin_popcountll(x); }
int __clz(u32 x) { return leading_zeros(x, 32); }
int __clzll(u64 x) { return leading_zeros(x, 64); }
int __ffs(u32 x) { return __builtin_ctzg(x, -1) + 1; }
int __ffsll(u64 x) { return __builtin_ctzg(x, -1) + 1; }
u32 __brev(u32 x) { return __builtin_bitreverse32(x); }
u64 __brevll(u64 x) { return __builtin_bitreverse64(x); }
u32 __byte_perm(u32 low, u32 high, u32 selectors) { return permuted(low, high, selectors & 0x7777); }
s32 __mulhi(s32 x, s32 y) { return (s64)x * y >> 32; }
u32 __umulhi(u32 x, u32 y) { return (u64)x * y >> 32; }
s64 __mul64hi(s64 x, s64 y) { return (__int128)x * y >> 64; }
u64 __umul64hi(u64 x, u64 y) { return (unsigned __int128)x * y >> 64; }
s32 __mul24(u32 x, u32 y) { return (s64)((s32)(x << 8) >> 8) * ((s32)(y << 8) >> 8); }
u32 __umul24(u32 x, u32 y) { return (x & 0xffffff) * (y & 0xffffff); }
s32 __hadd(s32 x, s32 y) { return ((s64)x + y) >> 1; }
s32 __rhadd(s32 x, s32 y) { return ((s64)x + y + 1) >> 1; }
u32 __uhadd(u32 x, u32 y) { return ((u64)x + y) >> 1; }
u32 __urhadd(u32 x, u32 y) { return ((u64)x + y + 1) >> 1; }
u32 __sad(s32 x, s32 y, u32 sum) { return sum + LARGER(x, y) - SMALLER(x, y); }
u32 __usad(u32 x, u32 y, u32 sum) { return sum + LARGER(x, y) - SMALLER(x, y); }

// These work on each byte, or each half, of a word. `formula` may use `a`, `b`, `lowest` and `highest`.
#define PACKED(name, T, formula)                                                                   \
    u32 name(u32 x, u32 y) {                                                                       \
        s64 bits = 8 * sizeof(T), lowest = (T)-1 < 0 ? -(1 << (bits - 1)) : 0, highest = lowest + (1 << bits) - 1; \
        u32 result = 0;                                                                            \
        _Pragma("unroll") for (int shift = 0; shift < 32; shift += 8 * sizeof(T)) {                \
            s64 a = (T)(x >> shift), b = (T)(y >> shift);                                          \
            result |= ((formula) & lowest_bits(bits)) << shift;                                    \
        }                                                                                          \
        return result;                                                                             \
    }
#define PACKED_AS(name, sign, formula) PACKED(__v##name##4, sign##8, formula) PACKED(__v##name##2, sign##16, formula)
#define SIGNED_AND_NOT(name, ending, formula) PACKED_AS(name##s##ending, s, formula) PACKED_AS(name##u##ending, u, formula)
PACKED_AS(add, u, a + b) PACKED_AS(sub, u, a - b) PACKED_AS(cmpeq, u, -(a == b)) PACKED_AS(cmpne, u, -(a != b))
SIGNED_AND_NOT(add, s, clamped(a + b, lowest, highest)) SIGNED_AND_NOT(sub, s, clamped(a - b, lowest, highest))
SIGNED_AND_NOT(min, , SMALLER(a, b)) SIGNED_AND_NOT(max, , LARGER(a, b)) SIGNED_AND_NOT(absdiff, , LARGER(a, b) - SMALLER(a, b))
SIGNED_AND_NOT(cmpgt, , -(a > b)) SIGNED_AND_NOT(cmpge, , -(a >= b)) SIGNED_AND_NOT(cmplt, , -(a < b)) SIGNED_AND_NOT(cmple, , -(a <= b))

u64 __nv_cvta_generic_to_shared_impl(void *address) { return to_shared((u64)address); }
void *__nv_cvta_shared_to_generic_impl(u64 offset) { return (void *)from_shared(offset); }
u32 __nvvm_get_smem_pointer(void *address) { return to_shared((u64)address); }
u64 __nv_cvta_generic_to_global_impl(void *address) { return (u64)address; }
void *__nv_cvta_global_to_generic_impl(u64 address) { return (void *)address; }
u32 __nv_isGlobal_impl(void *address) { return lab_call_space_of((u64)address) == GLOBAL; }
u32 __nv_isShared_impl(void *address) { return lab_call_space_of((u64)address) == SHARED; }
u32 __nv_isLocal_impl(void *address) { return lab_call_space_of((u64)address) == LOCAL; }

s64 clock64(void) { return lab_call_clock(); }
s64 clock(void) { return lab_call_clock(); }
int vprintf(const char *format, void *arguments) { return lab_call_print((u64)format, (u64)arguments); }
void __assert_fail(const char *text, const char *file, u32 line, const char *function) { lab_call_fail_assert((u64)text); }
void __assertfail(const char *text, const char *file, u32 line, const char *function, u64 size) { lab_call_fail_assert((u64)text); }
void __trap(void) { lab_call_trap(); }
void __brkpt(void) { lab_call_trap(); }
