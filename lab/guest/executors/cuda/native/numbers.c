// Arithmetic that is too long to inline. A kernel may call a `lab_pure_` function with values that are marked.
#include "instructions.h"

double erfc(double), exp(double), log(double), sqrt(double), ldexp(double, int);
int ilogb(double);

// Rounds to a narrow format of floats, and returns its bits. Without infinities, only the largest code is a NaN.
uint64_t lab_pure_narrow(double x, int exponent_bits, int fraction_bits, enum rounding rounding, bool has_infinities,
                         bool saturates) {
    int bias = (1 << (exponent_bits - 1)) - 1;
    uint64_t nan = (1ull << (exponent_bits + fraction_bits)) - 1, sign = __builtin_signbit(x) ? nan + 1 : 0;
    uint64_t largest = (has_infinities ? nan >> fraction_bits << fraction_bits : nan) - 1;
    if (x != x) return nan;
    double size = __builtin_fabs(x);
    if (size == __builtin_inf()) return sign | (largest + !saturates);
    int exponent = size && ilogb(size) > 1 - bias ? ilogb(size) : 1 - bias;
    bool is_inward = rounding == TOWARD_ZERO || rounding == (sign ? UPWARD : DOWNWARD);
    double steps = ldexp(size, fraction_bits - exponent);
    steps = rounding == NEAREST ? __builtin_rint(steps) : is_inward ? __builtin_floor(steps) : __builtin_ceil(steps);
    uint64_t code = ((uint64_t)(exponent + bias - 1) << fraction_bits) + (uint64_t)steps;
    return sign | (code <= largest ? code : largest + !(saturates || is_inward));
}

double lab_pure_widen(uint64_t code, int exponent_bits, int fraction_bits, bool has_infinities) {
    uint64_t nan = (1ull << (exponent_bits + fraction_bits)) - 1, size = code & nan, one = 1ull << fraction_bits;
    uint64_t infinity = nan >> fraction_bits << fraction_bits;
    int bias = (1 << (exponent_bits - 1)) - 1, exponent = size >> fraction_bits;
    double value = exponent ? ldexp(one + size % one, exponent - bias - fraction_bits) : ldexp(size, 1 - bias - fraction_bits);
    if (size == nan || (has_infinities && size >= infinity)) value = size == infinity ? __builtin_inf() : __builtin_nan("");
    return code & (nan + 1) ? -value : value;
}

// Newton's method, on the logarithm, where the function is nearly a parabola.
double lab_pure_erfcinv(double y) {
    if (y > 1) return -lab_pure_erfcinv(2 - y);
    if (!(y > 0)) return y == 0 ? __builtin_inf() : __builtin_nan("");
    double x = __builtin_fmin(sqrt(-log(y)), 26);
    for (int step = 0; step < 8; step++) x += log(erfc(x) / y) * erfc(x) * exp(x * x) * 0.886226925452758;
    return x;
}
