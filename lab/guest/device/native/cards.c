// Which cards there are, which of them the process sees, and which one a thread uses.
#include "stand_in.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct profile lab_profile;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int visible[MOST_CARDS];
static _Atomic int visible_count = -1;
static bool has_started, is_bad_fork;
static bool has_context[MOST_CARDS], reaches[MOST_CARDS][MOST_CARDS];
static __thread int thread_device;

void lab_uuid(int card, unsigned char uuid[16]) {
    memcpy(uuid, "\0lab virtual GPU", 16);
    uuid[0] = card;
}

void lab_uuid_text(int card, char text[41]) {
    unsigned char uuid[16];
    lab_uuid(card, uuid);
    text += sprintf(text, "GPU");
    for (int i = 0; i < 16; i++) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) *text++ = '-';
        text += sprintf(text, "%02x", uuid[i]);
    }
}

void lab_bus_id(int card, char *text, int size) { snprintf(text, size, "0000:%02X:00.0", card + 1); }

// The card that an entry of CUDA_VISIBLE_DEVICES names by its index or by the start of its UUID, or -1.
static int card_named(const char *entry) {
    char *end;
    long index = strtol(entry, &end, 10);
    if (end != entry) return index >= 0 && index < lab_profile.count ? index : -1;
    size_t length = strcspn(entry, ",");
    for (int card = 0; card < lab_profile.count && length > strlen("GPU-"); card++) {
        char uuid[41];
        lab_uuid_text(card, uuid);
        if (strncmp(uuid, entry, length) == 0) return card;
    }
    return -1;
}

// As in the driver, the list ends at the first invalid entry, and a repeated entry hides every card.
static int find_visible_cards(void) {
    const char *entry = getenv("CUDA_VISIBLE_DEVICES");
    int count = 0;
    if (!entry) {
        for (; count < lab_profile.count; count++) visible[count] = count;
        return count;
    }
    for (int card; (card = card_named(entry)) >= 0; entry++) {
        for (int i = 0; i < count; i++)
            if (visible[i] == card) return 0;
        visible[count++] = card;
        if (!(entry = strchr(entry, ','))) break;
    }
    return count;
}

// The variable is read once, at the first call that needs it.
int device_count(void) {
    if (visible_count < 0) {
        pthread_mutex_lock(&lock);
        if (visible_count < 0) visible_count = find_visible_cards();
        pthread_mutex_unlock(&lock);
    }
    return visible_count;
}

EXPORT void lab_forget_visible_cards(void) { visible_count = -1; }

bool is_device(int device) { return device >= 0 && device < device_count(); }
int card_of(int device) { return is_device(device) ? visible[device] : 0; }
int current_device(void) { return thread_device; }

static void after_fork(void) { is_bad_fork = has_started; }
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, after_fork); }

bool start_cuda(void) {
    has_started = has_context[thread_device] = true;
    if (!is_bad_fork) create_context(card_of(thread_device));
    return !is_bad_fork;
}

// A program's last line often calls this. Its memory is left as it is.
NOTHING_TO_DO(cudaDeviceReset)

EXPORT int cudaGetDeviceCount(int *count) {
    *count = device_count();
    return *count ? SUCCESS : fail(NO_DEVICE);
}

EXPORT int cudaGetDevice(int *device) {
    if (is_bad_fork) return fail(NOT_INITIALIZED);
    *device = thread_device;
    return device_count() ? SUCCESS : fail(NO_DEVICE);
}

EXPORT int cudaSetDevice(int device) {
    if (!is_device(device)) return fail(device_count() ? INVALID_DEVICE : NO_DEVICE);
    thread_device = device;
    return start_cuda() ? SUCCESS : fail(NOT_INITIALIZED);
}

EXPORT int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
    if (!is_device(device)) return INVALID_DEVICE;
    *flags = 0;
    *is_active = has_context[device];
    return SUCCESS;
}

EXPORT int cudaDriverGetVersion(int *version) {
    *version = lab_profile.cuda_version;
    return SUCCESS;
}
ALSO_NAMED(cuDriverGetVersion, cudaDriverGetVersion);

EXPORT int cudaDeviceGetPCIBusId(char *text, int size, int device) {
    if (!is_device(device)) return fail(INVALID_DEVICE);
    lab_bus_id(card_of(device), text, size);
    return SUCCESS;
}
ALSO_NAMED(cuDeviceGetPCIBusId, cudaDeviceGetPCIBusId);

EXPORT int cudaDeviceCanAccessPeer(int *can_access, int device, int peer) {
    *can_access = lab_profile.has_peers && device != peer;
    return is_device(device) && is_device(peer) ? SUCCESS : fail(INVALID_DEVICE);
}
ALSO_NAMED(cuDeviceCanAccessPeer, cudaDeviceCanAccessPeer);

EXPORT int cudaDeviceEnablePeerAccess(int peer) {
    if (!is_device(peer) || peer == thread_device) return fail(INVALID_DEVICE);
    if (!lab_profile.has_peers) return fail(PEER_ACCESS_UNSUPPORTED);
    if (reaches[thread_device][peer]) return fail(PEER_ACCESS_ALREADY_ENABLED);
    reaches[thread_device][peer] = true;
    return SUCCESS;
}

EXPORT bool lab_reaches(int device, int peer) { return device == peer || reaches[device][peer]; }

NOTHING_TO_DO(cudaSetDeviceFlags)
NOTHING_TO_DO(cudaDeviceSetLimit)
NOTHING_TO_DO(cudaProfilerStart)
NOTHING_TO_DO(cudaProfilerStop)
