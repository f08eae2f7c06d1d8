// Follows torch's caching allocator. It tells torch's profiler of every block that it hands out or takes back, through
// a function of another library, and so this one can take that function's place.
#include "stand_in.h"
#include <dlfcn.h>

#define REPORT_TO_PROFILER "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE"
enum { CUDA_DEVICE = 1, LARGE_BLOCK = 1 << 20 };

// c10::Device
struct device {
    int8_t type, index;
};

// How many blocks this process has allocated and freed. library.py declares the same fields.
EXPORT struct {
    uint64_t allocated, freed, large_allocated;
} lab_blocks;

// `bytes` is negative for a block that is freed.
EXPORT void report(void *start, int64_t bytes, size_t allocated, size_t reserved, struct device device)
    __asm__(REPORT_TO_PROFILER);

void report(void *start, int64_t bytes, size_t allocated, size_t reserved, struct device device) {
    static __typeof__(report) *torchs_own;
    if (device.type == CUDA_DEVICE) {
        lab_blocks.allocated += bytes > 0;
        lab_blocks.freed += bytes < 0;
        lab_blocks.large_allocated += bytes >= LARGE_BLOCK;
        if (bytes < 0) forget_workspace(start);
        set_allocated(card_of(device.index), allocated);
    }
    if (!torchs_own) torchs_own = dlsym(dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD), REPORT_TO_PROFILER);
    if (torchs_own != report) torchs_own(start, bytes, allocated, reserved, device);
}
