// The stand-in for NVML, a library of its own. As the real one, it ignores CUDA_VISIBLE_DEVICES.
// A card's handle is its index plus one. The cards are idle.
#include "stand_in.h"
#include <stdio.h>
#include <stdlib.h>

enum { NVML_INVALID_ARGUMENT = 2, NVML_NOT_SUPPORTED = 3, NVML_NOT_FOUND = 6, NVML_INSUFFICIENT_SIZE = 7 };

#define ANSWER(name, value)                                                                                          \
    EXPORT int name(intptr_t handle, unsigned *answer) {                                                             \
        *answer = value;                                                                                             \
        return SUCCESS;                                                                                              \
    }

static int give_text(char *buffer, unsigned size, const char *text) {
    return (unsigned)snprintf(buffer, size, "%s", text) < size ? SUCCESS : NVML_INSUFFICIENT_SIZE;
}

NOTHING_TO_DO(nvmlInit)
NOTHING_TO_DO(nvmlInit_v2)
NOTHING_TO_DO(nvmlInitWithFlags)
NOTHING_TO_DO(nvmlShutdown)

EXPORT const char *nvmlErrorString(int error) { return error ? "Not Supported" : "Success"; }

EXPORT int nvmlSystemGetDriverVersion(char *text, unsigned size) { return give_text(text, size, lab_profile.driver); }
ALSO_NAMED(nvmlSystemGetNVMLVersion, nvmlSystemGetDriverVersion);

EXPORT int nvmlSystemGetCudaDriverVersion(int *version) {
    *version = lab_profile.cuda_version;
    return SUCCESS;
}
ALSO_NAMED(nvmlSystemGetCudaDriverVersion_v2, nvmlSystemGetCudaDriverVersion);

EXPORT int nvmlDeviceGetCount(unsigned *count) {
    *count = lab_profile.count;
    return SUCCESS;
}
ALSO_NAMED(nvmlDeviceGetCount_v2, nvmlDeviceGetCount);

EXPORT int nvmlDeviceGetHandleByIndex(unsigned card, intptr_t *handle) {
    *handle = (intptr_t)card + 1;
    return card < (unsigned)lab_profile.count ? SUCCESS : NVML_INVALID_ARGUMENT;
}
ALSO_NAMED(nvmlDeviceGetHandleByIndex_v2, nvmlDeviceGetHandleByIndex);

EXPORT int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, intptr_t *handle) {
    const char *bus = strchr(bus_id, ':');
    return bus ? nvmlDeviceGetHandleByIndex(strtol(bus + 1, NULL, 16) - 1, handle) : NVML_INVALID_ARGUMENT;
}

EXPORT int nvmlDeviceGetUUID(intptr_t handle, char *text, unsigned size) {
    char uuid[41];
    lab_uuid_text(handle - 1, uuid);
    return give_text(text, size, uuid);
}

EXPORT int nvmlDeviceGetHandleByUUID(const char *wanted, intptr_t *handle) {
    for (int card = 0; card < lab_profile.count; card++) {
        char uuid[41];
        lab_uuid_text(card, uuid);
        if (strcmp(uuid, wanted) == 0) return nvmlDeviceGetHandleByIndex(card, handle);
    }
    return NVML_NOT_FOUND;
}

EXPORT int nvmlDeviceGetName(intptr_t handle, char *text, unsigned size) {
    return give_text(text, size, lab_profile.name);
}

EXPORT int nvmlDeviceGetCudaComputeCapability(intptr_t handle, int *major, int *minor) {
    *major = lab_profile.major;
    *minor = lab_profile.minor;
    return SUCCESS;
}

struct pci_info {
    char short_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
};

EXPORT int nvmlDeviceGetPciInfo_v3(intptr_t handle, struct pci_info *info) {
    *info = (struct pci_info){.bus = handle};
    lab_bus_id(handle - 1, info->short_bus_id, sizeof info->short_bus_id);
    snprintf(info->bus_id, sizeof info->bus_id, "0000%s", info->short_bus_id);
    return SUCCESS;
}

struct memory_info {
    uint64_t total, free, used;
};

struct memory_info_v2 {
    unsigned version;
    uint64_t total, reserved, free, used;
};

EXPORT int nvmlDeviceGetMemoryInfo(intptr_t handle, struct memory_info *info) {
    uint64_t total = lab_profile.installed_bytes, unused = lab_profile.memory_bytes - lab_used_bytes(handle - 1);
    // This version counts what the driver keeps for itself as used.
    *info = (struct memory_info){total, unused, total - unused};
    return SUCCESS;
}

EXPORT int nvmlDeviceGetMemoryInfo_v2(intptr_t handle, struct memory_info_v2 *info) {
    uint64_t total = lab_profile.installed_bytes, usable = lab_profile.memory_bytes, used = lab_used_bytes(handle - 1);
    *info = (struct memory_info_v2){info->version, total, total - usable, usable - used, used};
    return SUCCESS;
}

EXPORT int nvmlDeviceGetUtilizationRates(intptr_t handle, unsigned percentages[2]) {
    percentages[0] = percentages[1] = 0;
    return SUCCESS;
}

EXPORT int nvmlDeviceGetTemperature(intptr_t handle, int sensor, unsigned *celsius) {
    *celsius = 30;
    return SUCCESS;
}

EXPORT int nvmlDeviceGetClockInfo(intptr_t handle, int clock, unsigned *mhz) {
    enum { MEMORY_CLOCK = 2 };
    *mhz = clock == MEMORY_CLOCK ? lab_profile.memory_clock_mhz : lab_profile.clock_mhz;
    return SUCCESS;
}
ALSO_NAMED(nvmlDeviceGetMaxClockInfo, nvmlDeviceGetClockInfo);

ANSWER(nvmlDeviceGetIndex, handle - 1)
ANSWER(nvmlDeviceGetMinorNumber, handle - 1)
ANSWER(nvmlDeviceGetMemoryBusWidth, lab_profile.memory_bus_bits)
ANSWER(nvmlDeviceGetPowerUsage, 50000)
ANSWER(nvmlDeviceGetPowerManagementLimit, lab_profile.watts * 1000)
ANSWER(nvmlDeviceGetEnforcedPowerLimit, lab_profile.watts * 1000)
ANSWER(nvmlDeviceGetPerformanceState, 0)
ANSWER(nvmlDeviceGetComputeMode, 0)
// These give the number of processes, and there is none to list.
ANSWER(nvmlDeviceGetComputeRunningProcesses, 0)
ANSWER(nvmlDeviceGetComputeRunningProcesses_v2, 0)
ANSWER(nvmlDeviceGetComputeRunningProcesses_v3, 0)
ANSWER(nvmlDeviceGetGraphicsRunningProcesses_v3, 0)

// The caller has zeroed the answer, which then says that the card is in no fabric.
NOTHING_TO_DO(nvmlDeviceGetGpuFabricInfoV)

// The caller has zeroed the answer, which then says that confidential computing is off.
NOTHING_TO_DO(nvmlSystemGetConfComputeSettings)
NOTHING_TO_DO(nvmlSystemGetConfComputeState)

// Many real cards lack these features too, so callers expect this answer.
#define ABSENT(name) EXPORT int name(void) { return NVML_NOT_SUPPORTED; }
ABSENT(nvmlDeviceGetFanSpeed)
ABSENT(nvmlDeviceGetSerial)
ABSENT(nvmlDeviceGetMigMode)
ABSENT(nvmlDeviceGetTotalEnergyConsumption)
ABSENT(nvmlDeviceGetP2PStatus)
ABSENT(nvmlDeviceGetNvLinkState)
ABSENT(nvmlDeviceGetNvLinkRemoteDeviceType)
ABSENT(nvmlDeviceGetNvLinkRemotePciInfo_v2)
