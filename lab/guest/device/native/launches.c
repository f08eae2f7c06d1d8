// Kernel launches. None can run, so outside a probe each is unsupported, and is reported with its library.
#include "stand_in.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct dim3 {
    unsigned x, y, z;
};

// The start of cudaLaunchConfig_t.
struct configuration {
    struct dim3 grid, block;
    size_t shared_bytes;
    struct stream *stream;
};

// A library registers its kernels when it loads. Only their names are kept.

struct kernel {
    const void *function;
    const char *name;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct kernel *kernels;
static size_t kernel_count, kernel_capacity;

EXPORT void **__cudaRegisterFatBinary(void *binary) { return binary; }

EXPORT void __cudaRegisterFunction(void **binary, const void *function, char *device_function, const char *name) {
    pthread_mutex_lock(&lock);
    if (kernel_count == kernel_capacity) {
        kernel_capacity = 2 * kernel_capacity + 1024;
        kernels = realloc(kernels, kernel_capacity * sizeof *kernels);
    }
    kernels[kernel_count++] = (struct kernel){function, name};
    pthread_mutex_unlock(&lock);
}

NOTHING_TO_DO(__cudaRegisterFatBinaryEnd)
NOTHING_TO_DO(__cudaUnregisterFatBinary)
NOTHING_TO_DO(__cudaRegisterVar)
NOTHING_TO_DO(__cudaRegisterHostVar)
NOTHING_TO_DO(__cudaRegisterManagedVar)
NOTHING_TO_DO(__cudaInitModule)

static const char *mangled_name_of(const void *function) {
    const char *name = "without a name";
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < kernel_count; i++)
        if (kernels[i].function == function) name = kernels[i].name;
    pthread_mutex_unlock(&lock);
    return name;
}

static int report_launch(const void *function) {
    void *cxx = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    char *(*demangle)(const char *, char *, size_t *, int *) = cxx ? dlsym(cxx, "__cxa_demangle") : NULL;
    const char *mangled = mangled_name_of(function);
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

EXPORT int cudaLaunchKernel(const void *function, struct dim3 grid, struct dim3 block) {
    if (!is_probing()) return fail(report_launch(function));
    return is_valid(grid, block) ? SUCCESS : fail(INVALID_CONFIGURATION);
}
ALSO_NAMED(__cudaLaunchKernel, cudaLaunchKernel);
ALSO_NAMED(cudaLaunchCooperativeKernel, cudaLaunchKernel);

EXPORT int cudaLaunchKernelExC(const struct configuration *launch, const void *function) {
    return cudaLaunchKernel(function, launch->grid, launch->block);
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

EXPORT int cudaFuncGetAttributes(struct function_attributes *attributes) {
    int version = 10 * lab_profile.major + lab_profile.minor;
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

NOTHING_TO_DO(cudaFuncSetAttribute)
NOTHING_TO_DO(cudaFuncSetCacheConfig)
