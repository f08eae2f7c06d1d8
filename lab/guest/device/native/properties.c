// What a card says about itself: cudaDeviceProp in the layouts of CUDA 12 and 13, and single attributes.
#include "stand_in.h"
#include <stdio.h>

enum {
    WARP_SIZE = 32,
    THREADS_PER_BLOCK = 1024,
    REGISTERS = 65536,
    CONSTANT_BYTES = 65536,
    DEFAULT_SHARED_BYTES = 49152,
    TEXTURE_ALIGNMENT = 512,
};

// Cards since Ampere keep a kilobyte of shared memory for each block.
static int reserved_shared_bytes(void) { return lab_profile.major >= 8 ? 1024 : 0; }
static int shared_bytes_per_processor(void) { return lab_profile.shared_bytes_per_block + reserved_shared_bytes(); }

// The fields of cudaDeviceProp. Those that CUDA 13 removed are inside ONLY_12, and `unused` ones stay zero.
#define PROPERTY_FIELDS(ONLY_12)                                                                                     \
    char name[256];                                                                                                  \
    unsigned char uuid[16];                                                                                          \
    int unused_luid[3];                                                                                              \
    size_t totalGlobalMem, sharedMemPerBlock;                                                                        \
    int regsPerBlock, warpSize;                                                                                      \
    size_t memPitch;                                                                                                 \
    int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3];                                                        \
    ONLY_12(int clockRate;)                                                                                          \
    size_t totalConstMem;                                                                                            \
    int major, minor;                                                                                                \
    size_t textureAlignment, texturePitchAlignment;                                                                  \
    ONLY_12(int deviceOverlap;)                                                                                      \
    int multiProcessorCount;                                                                                         \
    ONLY_12(int kernelExecTimeoutEnabled;)                                                                           \
    int integrated, canMapHostMemory;                                                                                \
    ONLY_12(int computeMode; int maxTexture1DLinear;)                                                                \
    int unused_texture_limits[25], unused_surface_limits[14];                                                        \
    size_t surfaceAlignment;                                                                                         \
    int concurrentKernels, ECCEnabled, pciBusID, pciDeviceID, pciDomainID, tccDriver, asyncEngineCount;              \
    int unifiedAddressing;                                                                                           \
    ONLY_12(int memoryClockRate;)                                                                                    \
    int memoryBusWidth, l2CacheSize, persistingL2CacheMaxSize, maxThreadsPerMultiProcessor;                          \
    int streamPrioritiesSupported, globalL1CacheSupported, localL1CacheSupported;                                    \
    size_t sharedMemPerMultiprocessor;                                                                               \
    int regsPerMultiprocessor, managedMemory, isMultiGpuBoard, multiGpuBoardGroupID, hostNativeAtomicSupported;      \
    ONLY_12(int singleToDoublePrecisionPerfRatio;)                                                                   \
    int pageableMemoryAccess, concurrentManagedAccess, computePreemptionSupported;                                   \
    int canUseHostPointerForRegisteredMem, cooperativeLaunch;                                                        \
    ONLY_12(int cooperativeMultiDeviceLaunch;)                                                                       \
    size_t sharedMemPerBlockOptin;                                                                                   \
    int pageableMemoryAccessUsesHostPageTables, directManagedMemAccessFromHost, maxBlocksPerMultiProcessor;          \
    int accessPolicyMaxWindowSize;                                                                                   \
    size_t reservedSharedMemPerBlock;                                                                                \
    int hostRegisterSupported, unused_features[3], memoryPoolsSupported, unused_sharing[6], clusterLaunch;           \
    int unused_rest[64];

#define KEEP(fields) fields
#define DROP(fields)
struct properties_12 { PROPERTY_FIELDS(KEEP) };
struct properties_13 { PROPERTY_FIELDS(DROP) };
_Static_assert(sizeof(struct properties_12) == 1032, "the size of cudaDeviceProp in CUDA 12");
_Static_assert(sizeof(struct properties_13) == 1008, "the size of cudaDeviceProp in CUDA 13");

#define COMMON_PROPERTIES(device)                                                                                    \
    .totalGlobalMem = lab_profile.memory_bytes, .sharedMemPerBlock = DEFAULT_SHARED_BYTES,                           \
    .regsPerBlock = REGISTERS, .warpSize = WARP_SIZE, .memPitch = INT32_MAX,                                         \
    .maxThreadsPerBlock = THREADS_PER_BLOCK, .maxThreadsDim = {1024, 1024, 64},                                      \
    .maxGridSize = {INT32_MAX, 65535, 65535}, .totalConstMem = CONSTANT_BYTES, .major = lab_profile.major,           \
    .minor = lab_profile.minor, .textureAlignment = TEXTURE_ALIGNMENT, .texturePitchAlignment = 32,                  \
    .multiProcessorCount = lab_profile.processors, .canMapHostMemory = 1, .concurrentKernels = 1,                    \
    .pciBusID = card_of(device) + 1, .asyncEngineCount = 2, .unifiedAddressing = 1,                                  \
    .memoryBusWidth = lab_profile.memory_bus_bits, .l2CacheSize = lab_profile.l2_bytes,                              \
    .maxThreadsPerMultiProcessor = lab_profile.threads_per_processor, .streamPrioritiesSupported = 1,                \
    .sharedMemPerMultiprocessor = shared_bytes_per_processor(), .regsPerMultiprocessor = REGISTERS,                  \
    .managedMemory = 1, .cooperativeLaunch = 1, .sharedMemPerBlockOptin = lab_profile.shared_bytes_per_block,        \
    .maxBlocksPerMultiProcessor = lab_profile.blocks_per_processor,                                                  \
    .reservedSharedMemPerBlock = reserved_shared_bytes(), .hostRegisterSupported = 1, .memoryPoolsSupported = 1,     \
    .clusterLaunch = lab_profile.major >= 9

// Programs built with CUDA 12 call this name, and those built with CUDA 13 call the next.
EXPORT int cudaGetDeviceProperties_v2(struct properties_12 *properties, int device) {
    if (!is_device(device)) return fail(INVALID_DEVICE);
    *properties = (struct properties_12){
        COMMON_PROPERTIES(device),
        .clockRate = lab_profile.clock_mhz * 1000,
        .memoryClockRate = lab_profile.memory_clock_mhz * 1000,
    };
    strcpy(properties->name, lab_profile.name);
    lab_uuid(card_of(device), properties->uuid);
    return SUCCESS;
}

EXPORT int cudaGetDeviceProperties(struct properties_13 *properties, int device) {
    if (!is_device(device)) return fail(INVALID_DEVICE);
    *properties = (struct properties_13){COMMON_PROPERTIES(device)};
    strcpy(properties->name, lab_profile.name);
    lab_uuid(card_of(device), properties->uuid);
    return SUCCESS;
}

// The numbers are those of cudaDeviceAttr, which the driver shares. Any other feature is reported as absent.
static int attribute_value(int attribute, const struct properties_12 *card) {
    switch (attribute) {
    case 1: return card->maxThreadsPerBlock;
    case 2 ... 4: return card->maxThreadsDim[attribute - 2];
    case 5 ... 7: return card->maxGridSize[attribute - 5];
    case 8: return card->sharedMemPerBlock;
    case 9: return card->totalConstMem;
    case 10: return card->warpSize;
    case 11: return card->memPitch;
    case 12: return card->regsPerBlock;
    case 13: return card->clockRate;
    case 14: return card->textureAlignment;
    case 16: return card->multiProcessorCount;
    case 19: return card->canMapHostMemory;
    case 31: return card->concurrentKernels;
    case 33: return card->pciBusID;
    case 36: return card->memoryClockRate;
    case 37: return card->memoryBusWidth;
    case 38: return card->l2CacheSize;
    case 39: return card->maxThreadsPerMultiProcessor;
    case 40: return card->asyncEngineCount;
    case 41: return card->unifiedAddressing;
    case 75: return card->major;
    case 76: return card->minor;
    case 78: return card->streamPrioritiesSupported;
    case 81: return card->sharedMemPerMultiprocessor;
    case 82: return card->regsPerMultiprocessor;
    case 83: return card->managedMemory;
    case 95: return card->cooperativeLaunch;
    case 97: return card->sharedMemPerBlockOptin;
    case 99: return card->hostRegisterSupported;
    case 102: return 1;  // virtual memory management
    case 106: return card->maxBlocksPerMultiProcessor;
    case 111: return card->reservedSharedMemPerBlock;
    case 115: return card->memoryPoolsSupported;
    case 120: return card->clusterLaunch;
    default: return 0;
    }
}

EXPORT int cudaDeviceGetAttribute(int *value, int attribute, int device) {
    struct properties_12 properties;
    int error = cudaGetDeviceProperties_v2(&properties, device);
    if (!error) *value = attribute_value(attribute, &properties);
    return error;
}
ALSO_NAMED(cuDeviceGetAttribute, cudaDeviceGetAttribute);

EXPORT int cuDeviceGetName(char *name, int size, int device) {
    snprintf(name, size, "%s", lab_profile.name);
    return is_device(device) ? SUCCESS : INVALID_DEVICE;
}

EXPORT int cuDeviceGetUuid(unsigned char uuid[16], int device) {
    lab_uuid(card_of(device), uuid);
    return is_device(device) ? SUCCESS : INVALID_DEVICE;
}
ALSO_NAMED(cuDeviceGetUuid_v2, cuDeviceGetUuid);

EXPORT int cuDeviceTotalMem_v2(size_t *bytes, int device) {
    *bytes = lab_profile.memory_bytes;
    return is_device(device) ? SUCCESS : INVALID_DEVICE;
}

EXPORT int cuDeviceComputeCapability(int *major, int *minor, int device) {
    *major = lab_profile.major;
    *minor = lab_profile.minor;
    return is_device(device) ? SUCCESS : INVALID_DEVICE;
}
