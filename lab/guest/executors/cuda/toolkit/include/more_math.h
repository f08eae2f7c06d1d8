// The mathematical functions that CUDA adds to the C library's, for both the host and the device.
#pragma once
#pragma clang system_header
#pragma clang force_cuda_host_device begin

#define LAB_EXTREMES(Result, A, B)                                                              \
    inline Result min(A a, B b) { return (Result)b < (Result)a ? (Result)b : (Result)a; }       \
    inline Result max(A a, B b) { return (Result)a < (Result)b ? (Result)b : (Result)a; }
#define LAB_INTEGER_EXTREMES(T)                                                                 \
    LAB_EXTREMES(T, T, T)                                                                       \
    LAB_EXTREMES(unsigned T, unsigned T, unsigned T)                                            \
    LAB_EXTREMES(unsigned T, T, unsigned T)                                                     \
    LAB_EXTREMES(unsigned T, unsigned T, T)
LAB_INTEGER_EXTREMES(int)
LAB_INTEGER_EXTREMES(long)
LAB_INTEGER_EXTREMES(long long)

#define LAB_FLOAT_EXTREMES(Result, A, B)                                                        \
    inline Result min(A a, B b) { return fmin((Result)a, (Result)b); }                          \
    inline Result max(A a, B b) { return fmax((Result)a, (Result)b); }
LAB_FLOAT_EXTREMES(float, float, float)
LAB_FLOAT_EXTREMES(double, double, double)
LAB_FLOAT_EXTREMES(double, float, double)
LAB_FLOAT_EXTREMES(double, double, float)

#define LAB_NAMED_EXTREMES(prefix, T)                                                           \
    inline T prefix##min(T a, T b) { return min(a, b); }                                        \
    inline T prefix##max(T a, T b) { return max(a, b); }
LAB_NAMED_EXTREMES(u, unsigned)
LAB_NAMED_EXTREMES(ll, long long)
LAB_NAMED_EXTREMES(ull, unsigned long long)

// Defines `name` for a double and for a float, and `namef`. Newer C libraries declare some of these too.
#define LAB_FUNCTION(name, formula)                                                             \
    extern "C" inline double name(double x) noexcept { return formula; }                        \
    extern "C" inline float name##f(float x) noexcept { return formula; }                       \
    inline float name(float x) { return name##f(x); }
extern "C" __attribute__((const)) double lab_pure_erfcinv(double x);
LAB_FUNCTION(rsqrt, 1 / sqrt(x))
LAB_FUNCTION(rcbrt, 1 / cbrt(x))
LAB_FUNCTION(sinpi, sin(M_PI * remainder(x, 2)))
LAB_FUNCTION(cospi, sin(M_PI * (0.5 - fabs(remainder(x, 2)))))
LAB_FUNCTION(normcdf, erfc(-x * M_SQRT1_2) / 2)
LAB_FUNCTION(erfcinv, lab_pure_erfcinv(x))
LAB_FUNCTION(erfinv, fabs(x) < 1e-5 ? x / M_2_SQRTPI : lab_pure_erfcinv(1.0 - x))
LAB_FUNCTION(normcdfinv, -M_SQRT2 *lab_pure_erfcinv(2.0 * x))
LAB_FUNCTION(erfcx, x < 25 ? exp((double)x * x) * erfc((double)x) : M_2_SQRTPI / 2 / (x + 0.5 / (x + 1 / (x + 1.5 / x))))

#define LAB_FOR_EACH_PRECISION(T, f)                                                            \
    inline void sincospi##f(T x, T *sine, T *cosine) { *sine = sinpi(x), *cosine = cospi(x); }  \
    inline T rhypot##f(T x, T y) { return 1 / hypot(x, y); }                                    \
    inline T norm3d##f(T x, T y, T z) { return hypot(hypot(x, y), z); }                         \
    inline T norm4d##f(T x, T y, T z, T w) { return hypot(hypot(x, y), hypot(z, w)); }          \
    inline T rnorm3d##f(T x, T y, T z) { return 1 / norm3d##f(x, y, z); }                       \
    inline T rnorm4d##f(T x, T y, T z, T w) { return 1 / norm4d##f(x, y, z, w); }               \
    extern "C" T cyl_bessel_i0##f(T x), cyl_bessel_i1##f(T x);
LAB_FOR_EACH_PRECISION(double, )
LAB_FOR_EACH_PRECISION(float, f)
inline void sincospi(float x, float *sine, float *cosine) { sincospif(x, sine, cosine); }
inline void sincos(float x, float *sine, float *cosine) { sincosf(x, sine, cosine); }
inline float exp10(float x) { return exp10f(x); }

#undef LAB_EXTREMES
#undef LAB_INTEGER_EXTREMES
#undef LAB_FLOAT_EXTREMES
#undef LAB_NAMED_EXTREMES
#undef LAB_FUNCTION
#undef LAB_FOR_EACH_PRECISION
#pragma clang force_cuda_host_device end
