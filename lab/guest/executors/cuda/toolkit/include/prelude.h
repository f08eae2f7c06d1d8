// What nvcc gives every source file before its first line.
//
// CUDA's own headers, from the environment, declare the intrinsics. `native/intrinsics.c` defines them. Device code
// ends up on the CPU, so it may call the C library's functions as they are.
#pragma once
#pragma clang system_header

#define __NV_NO_HOST_COMPILER_CHECK 1
// These three of CUDA's headers declare things again in a way that only nvcc takes. This file replaces them.
#define __COMMON_FUNCTIONS_H__
#define __MATH_FUNCTIONS_H__
#define __DEVICE_LAUNCH_PARAMETERS_H__

// The C library and CUDA both use these names, for different things.
#define __cosf __libc_cosf
#define __exp10f __libc_exp10f
#define __expf __libc_expf
#define __log10f __libc_log10f
#define __log2f __libc_log2f
#define __logf __libc_logf
#define __powf __libc_powf
#define __sincosf __libc_sincosf
#define __sinf __libc_sinf
#define __tanf __libc_tanf
#define __tanhf __libc_tanhf

#include <new>
#pragma clang force_cuda_host_device begin
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#pragma clang force_cuda_host_device end
// <cmath> includes parts of these, which must stay the host's.
#include <algorithm>
#include <limits>
#include <utility>
#pragma clang force_cuda_host_device begin
#include <math.h>
#pragma clang force_cuda_host_device end
#include <limits.h>

#undef __cosf
#undef __exp10f
#undef __expf
#undef __log10f
#undef __log2f
#undef __logf
#undef __powf
#undef __sincosf
#undef __sinf
#undef __tanf
#undef __tanhf

#include "more_math.h"

// To clang, every lambda is an ordinary one.
#define __nv_is_extended_device_lambda_closure_type(...) false
#define __nv_is_extended_host_device_lambda_closure_type(...) false
#define __nv_is_extended_device_lambda_with_preserved_return_type(...) false

// nvcc knows these without a declaration.
extern "C" {
__attribute__((device)) unsigned __match32_any_sync(unsigned mask, unsigned value);
__attribute__((device)) unsigned __match64_any_sync(unsigned mask, unsigned long long value);
__attribute__((device)) unsigned __match32_all_sync(unsigned mask, unsigned value, int *are_equal);
__attribute__((device)) unsigned __match64_all_sync(unsigned mask, unsigned long long value, int *are_equal);
}

#include <cuda_runtime.h>

// clang knows this as a keyword, and the macro breaks the standard library's headers.
#undef __noinline__

extern "C" {
extern const __device__ uint3 threadIdx, blockIdx;
extern const __device__ dim3 blockDim, gridDim;
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes = 0, void *stream = 0);
}
constexpr int warpSize = 32;

// By this the virtual GPU knows that it sees every use of what the library allocates.
extern "C" __attribute__((weak, visibility("default"))) const char lab_built_from_source = 1;

__device__ inline void *operator new(size_t, void *place) noexcept { return place; }
__device__ inline void *operator new[](size_t, void *place) noexcept { return place; }
__device__ inline void operator delete(void *, void *) noexcept {}
__device__ inline void operator delete[](void *, void *) noexcept {}
__device__ inline void *operator new(size_t bytes) { return malloc(bytes); }
__device__ inline void *operator new[](size_t bytes) { return malloc(bytes); }
__device__ inline void operator delete(void *start) noexcept { free(start); }
__device__ inline void operator delete[](void *start) noexcept { free(start); }
__device__ inline void operator delete(void *start, size_t) noexcept { free(start); }
__device__ inline void operator delete[](void *start, size_t) noexcept { free(start); }
