// Kernel launches. One that the lab's nvcc has built goes to Python. Any other is unsupported outside a probe, and is
// reported with its library.
#include "stand_in.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

struct dim3 {
    unsigned x, y, z;
};

// cudaLaunchConfig_t. `executors/cuda/calls.py` declares the same fields.
struct configuration {
    struct dim3 grid, block;
    size_t shared_bytes;
    struct stream *stream;
    struct attribute {
        int id, padding;
        unsigned values[16];
    } *attributes;
    unsigned attribute_count;
};

// Returns an error code.
EXPORT int (*lab_on_launch)(const struct symbol *kernel, const struct configuration *, void **arguments);

static int report_launch(const void *function) {
    void *cxx = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    char *(*demangle)(const char *, char *, size_t *, int *) = cxx ? dlsym(cxx, "__cxa_demangle") : NULL;
    const char *mangled = symbol_at(function) ? symbol_at(function)->name : "without a name";
    char *demangled = demangle ? demangle(mangled, NULL, NULL, NULL) : NULL;
    const char *name = demangled ? demangled : mangled;
    if (strncmp(name, "void ", strlen("void ")) == 0) name += strlen("void ");

    Dl_info library;
    const char *path = dladdr(function, &library) ? library.dli_fname : "an unknown library";
    char what[400];
    snprintf(what, sizeof what, "run the compiled kernel %.*s of %s", (int)strcspn(name, "<"), name, basename(path));
    free(demangled);
    return lab_unsupported(what);
}

static bool is_valid(struct dim3 grid, struct dim3 block) {
    uint64_t threads = (uint64_t)block.x * block.y * block.z;
    bool grid_fits = grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535;
    return grid.x && grid.y && grid.z && grid_fits && threads && threads <= 1024 && block.z <= 64;
}

EXPORT int cudaLaunchKernelExC(const struct configuration *launch, const void *function, void **arguments) {
    enum { CLUSTER_DIMENSION = 4 };
    if (is_probing()) return is_valid(launch->grid, launch->block) ? SUCCESS : fail(INVALID_CONFIGURATION);
    const struct symbol *kernel = symbol_at(function);
    if (!kernel || !unit_of(kernel) || !lab_on_launch) return fail(report_launch(function));
    if (!start_cuda()) return fail(NOT_INITIALIZED);
    for (struct attribute *each = launch->attributes; each < launch->attributes + launch->attribute_count; each++)
        if (each->id == CLUSTER_DIMENSION && each->values[0] * each->values[1] * each->values[2] > 1)
            return fail(lab_unsupported("launch a kernel in clusters"));
    int error = lab_on_launch(kernel, launch, arguments);
    return error ? fail(error) : SUCCESS;
}

EXPORT int cudaLaunchKernel(const void *function, struct dim3 grid, struct dim3 block, void **arguments,
                            size_t shared_bytes, struct stream *stream) {
    return cudaLaunchKernelExC(&(struct configuration){grid, block, shared_bytes, stream}, function, arguments);
}
ALSO_NAMED(__cudaLaunchKernel, cudaLaunchKernel);
ALSO_NAMED(cudaLaunchCooperativeKernel, cudaLaunchKernel);

EXPORT int cuLaunchKernel(const void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned x, unsigned y,
                          unsigned z, unsigned shared_bytes, struct stream *stream, void **arguments, void **packed) {
    if (is_probing() || packed || !symbol_at(function)) return lab_unsupported("run a call of cuLaunchKernel");
    int error = cudaLaunchKernel(function, (struct dim3){grid_x, grid_y, grid_z}, (struct dim3){x, y, z}, arguments,
                                 shared_bytes, stream);
    // The driver keeps no last error, and has no code of its own for a bad configuration.
    if (error) cudaGetLastError();
    return error == INVALID_CONFIGURATION ? INVALID_VALUE : error;
}

// The compiler turns `kernel<<<...>>>()` into these calls and a launch.

static __thread struct configuration pushed;

EXPORT unsigned __cudaPushCallConfiguration(struct dim3 grid, struct dim3 block, size_t shared_bytes,
                                            struct stream *stream) {
    pushed = (struct configuration){grid, block, shared_bytes, stream};
    return SUCCESS;
}

EXPORT int __cudaPopCallConfiguration(struct dim3 *grid, struct dim3 *block, size_t *shared_bytes,
                                      struct stream **stream) {
    *grid = pushed.grid;
    *block = pushed.block;
    *shared_bytes = pushed.shared_bytes;
    *stream = pushed.stream;
    return SUCCESS;
}

EXPORT int __cudaGetKernel(const void **kernel, const void *function) {
    *kernel = function;
    return SUCCESS;
}

// Host code asks these before a launch. They must succeed, because cub remembers a failure for good.

struct function_attributes {
    size_t shared_bytes, constant_bytes, local_bytes;
    int most_threads, registers, ptx_version, binary_version, cache_mode, most_dynamic_shared_bytes;
};

EXPORT int cudaFuncGetAttributes(struct function_attributes *attributes, const void *function) {
    const struct symbol *kernel = is_probing() ? NULL : symbol_at(function);
    // cub chooses its tuning by this, and must agree with the kernel's own code.
    int version = (kernel ? architecture_of(kernel) : 0) ?: 10 * lab_profile.major + lab_profile.minor;
    *attributes = (struct function_attributes){
        .most_threads = 1024,
        .registers = 32,
        .ptx_version = version,
        .binary_version = version,
        .most_dynamic_shared_bytes = lab_profile.shared_bytes_per_block,
    };
    return SUCCESS;
}

EXPORT int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks) {
    *blocks = 2;
    return SUCCESS;
}
ALSO_NAMED(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, cudaOccupancyMaxActiveBlocksPerMultiprocessor);

EXPORT int cudaFuncSetAttribute(const void *function, int attribute, int value) {
    enum { MOST_DYNAMIC_SHARED_BYTES = 8 };
    struct symbol *kernel = is_probing() ? NULL : symbol_at(function);
    if (!kernel || !unit_of(kernel) || attribute != MOST_DYNAMIC_SHARED_BYTES) return SUCCESS;
    if (value < 0 || value > lab_profile.shared_bytes_per_block) return fail(INVALID_VALUE);
    kernel->bytes = value;
    return SUCCESS;
}
ALSO_NAMED(cuFuncSetAttribute, cudaFuncSetAttribute);

NOTHING_TO_DO(cudaFuncSetCacheConfig)
