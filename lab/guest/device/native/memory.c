// Memory. It is counted against the card's, and mapped lazily, so that only what is written needs any RAM.
#include "stand_in.h"
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

// The values of cudaMemoryType.
enum memory_type { UNREGISTERED, PINNED, DEVICE, MANAGED };
enum { GRANULARITY = 2 << 20 };

struct block {
    char *start;
    size_t bytes, counted_bytes;
    enum memory_type type;
    int device;
    // Addresses that `cuMemAddressReserve` has set aside. Only the blocks that are mapped within them have memory.
    bool is_reservation;
    // Memory that the program has allocated itself, and only registered.
    bool is_the_hosts;
    // Code that the lab's nvcc has built asked for it, and Python has been told.
    bool is_followed;
    struct block *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct block *blocks;
// How often memory has been unmapped. A graph looks at its addresses again only after that.
EXPORT uint64_t lab_unmappings;
// For the blocks that are followed. `bytes` is 0 when one is freed.
EXPORT void (*lab_on_allocation)(void *start, size_t bytes);

static void remember(struct block block) {
    struct block *copy = malloc(sizeof block);
    pthread_mutex_lock(&lock);
    block.next = blocks;
    *copy = block;
    blocks = copy;
    pthread_mutex_unlock(&lock);
}

// Removes the block that starts here and returns it. Its type is UNREGISTERED if there is none.
static struct block forget(void *start) {
    struct block found = {0};
    pthread_mutex_lock(&lock);
    for (struct block **link = &blocks; *link; link = &(*link)->next) {
        if ((*link)->start != start) continue;
        found = **link;
        free(*link);
        *link = found.next;
        break;
    }
    pthread_mutex_unlock(&lock);
    return found;
}

static struct block block_around(const char *address) {
    struct block found = {0};
    pthread_mutex_lock(&lock);
    for (struct block *block = blocks; block && !found.type; block = block->next)
        if (address >= block->start && address < block->start + block->bytes) found = *block;
    pthread_mutex_unlock(&lock);
    return found;
}

EXPORT bool lab_is_mapped(const char *address) {
    struct block block = block_around(address);
    return (block.type == DEVICE || block.type == MANAGED) && !block.is_reservation;
}

// Gives the run of mapped addresses around one, within the reservation that it lies in. False if there is none.
EXPORT bool lab_mapped_run(char *address, char **start, char **end, int *device) {
    struct block reservation = {0};
    pthread_mutex_lock(&lock);
    for (struct block *block = blocks; block; block = block->next)
        if (block->is_reservation && address >= block->start && address < block->start + block->bytes)
            reservation = *block;
    pthread_mutex_unlock(&lock);
    *start = *end = address;
    *device = reservation.device;
    while (*end < reservation.start + reservation.bytes && lab_is_mapped(*end))
        *end = block_around(*end).start + block_around(*end).bytes;
    while (*start < *end && *start > reservation.start && lab_is_mapped(*start - 1))
        *start = block_around(*start - 1).start;
    return *start < *end;
}

// Gives the block around an address. Its device is -1 if every card can reach it.
EXPORT bool lab_block_around(char *address, char **start, char **end, int *device) {
    struct block block = block_around(address);
    *start = block.start, *end = block.start + block.bytes, *device = block.type == DEVICE ? block.device : -1;
    return block.type && !block.is_reservation;
}

EXPORT bool lab_is_pinned(const char *address) { return block_around(address).type == PINNED; }

// Of two free blocks of one size, torch's allocator takes the lower. So each mapping is asked for just below the last,
// far from the host's own, and the allocator's choices do not depend on what the host has mapped in between.
static void *map(size_t bytes, int protection) {
    static const uintptr_t HIGHEST = (uintptr_t)80 << 40, LOWEST = (uintptr_t)16 << 40;
    static uintptr_t last;
    size_t page = sysconf(_SC_PAGESIZE), length = (bytes + page - 1) / page * page;
    pthread_mutex_lock(&lock);
    uintptr_t wanted = last = (last < LOWEST + length ? HIGHEST : last) - length;
    pthread_mutex_unlock(&lock);
    return mmap((void *)wanted, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

static int allocate(void **start, size_t bytes, enum memory_type type, void *caller) {
    *start = NULL;
    if (!start_cuda()) return fail(NOT_INITIALIZED);
    if (!bytes) return SUCCESS;
    if (lab_refuse_unsafe_call()) return CAPTURE_UNSUPPORTED;
    int device = current_device();
    size_t counted_bytes = type == DEVICE ? bytes : 0;
    int error = take_from_card(card_of(device), counted_bytes);
    if (error) return fail(error);
    void *mapped = map(bytes, PROT_READ | PROT_WRITE);
    if (mapped == MAP_FAILED) {
        return_to_card(card_of(device), counted_bytes);
        return lab_unsupported("allocate memory that the card would have, because this machine refuses to map it");
    }
    // guards.c protects whole pages, and so it must find all of the last one pinned.
    size_t page = type == PINNED ? sysconf(_SC_PAGESIZE) : 1;
    bool is_followed = caller && lab_on_allocation && !is_in_an_allocators_library(caller) && is_built_from_source(caller);
    remember((struct block){*start = mapped, (bytes + page - 1) / page * page, counted_bytes, type, device,
                            .is_followed = is_followed});
    if (is_followed) lab_on_allocation(mapped, bytes);
    return SUCCESS;
}

EXPORT int cudaMalloc(void **start, size_t bytes) { return allocate(start, bytes, DEVICE, __builtin_return_address(0)); }
EXPORT int cudaMallocManaged(void **start, size_t bytes) { return allocate(start, bytes, MANAGED, NULL); }
EXPORT int cudaHostAlloc(void **start, size_t bytes) { return allocate(start, bytes, PINNED, NULL); }
ALSO_NAMED(cuMemAlloc_v2, cudaMalloc);
ALSO_NAMED(cudaMallocHost, cudaHostAlloc);

NOTHING_TO_DO(cudaMemAdvise)
NOTHING_TO_DO(cudaMemAdvise_v2)
NOTHING_TO_DO(cudaMemPrefetchAsync)
NOTHING_TO_DO(cudaMemPrefetchAsync_v2)

static void drop_guards_of(struct block block) {
    if (block.type == PINNED) lab_drop_guards((uintptr_t)block.start, (uintptr_t)block.start + block.bytes);
}

static int release(void *start) {
    if (!start) return SUCCESS;
    if (lab_refuse_unsafe_call()) return CAPTURE_UNSUPPORTED;
    if (block_around(start).is_the_hosts) return fail(INVALID_VALUE);
    drop_guards_of(block_around(start));
    struct block block = forget(start);
    if (!block.type) return fail(INVALID_VALUE);
    if (block.is_followed && lab_on_allocation) lab_on_allocation(start, 0);
    munmap(start, block.bytes);
    lab_unmappings++;
    return_to_card(card_of(block.device), block.counted_bytes);
    return SUCCESS;
}

EXPORT int cudaFree(void *start) {
    int error = release(start);
    if (start && !error) host_waits_for_device();
    return error;
}
ALSO_NAMED(cudaFreeHost, cudaFree);
ALSO_NAMED(cuMemFree_v2, cudaFree);

EXPORT int cudaHostRegister(void *start, size_t bytes) {
    remember((struct block){start, bytes, 0, PINNED, current_device(), .is_the_hosts = true});
    return SUCCESS;
}

EXPORT int cudaHostUnregister(void *start) {
    drop_guards_of(block_around(start));
    return block_around(start).is_the_hosts && forget(start).type ? SUCCESS : fail(INVALID_VALUE);
}

EXPORT int cudaHostGetDevicePointer(void **on_device, void *on_host) {
    *on_device = on_host;
    return block_around(on_host).type ? SUCCESS : fail(INVALID_VALUE);
}

EXPORT int cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes) {
    if (!start_cuda()) return fail(NOT_INITIALIZED);
    *total_bytes = lab_profile.memory_bytes;
    *free_bytes = *total_bytes - lab_used_bytes(card_of(current_device()));
    return SUCCESS;
}
ALSO_NAMED(cuMemGetInfo_v2, cudaMemGetInfo);

struct pointer_attributes {
    enum memory_type type;
    int device;
    void *on_device, *on_host;
};

EXPORT int cudaPointerGetAttributes(struct pointer_attributes *attributes, void *address) {
    struct block block = block_around(address);
    *attributes = (struct pointer_attributes){
        .type = block.type,
        .device = block.type ? block.device : -2,
        .on_device = block.type ? address : NULL,
        .on_host = block.type == DEVICE ? NULL : address,
    };
    return SUCCESS;
}

// Zeroes device memory by giving its whole pages back to the system, so that large tensors of zeros need no RAM.
EXPORT void lab_zero(char *start, size_t bytes) {
    char *end = start + bytes;
    uintptr_t page = sysconf(_SC_PAGESIZE);
    char *first = (char *)(((uintptr_t)start + page - 1) / page * page);
    char *last = (char *)((uintptr_t)end / page * page);
    if (first < last && block_around(start).type == DEVICE && madvise(first, last - first, MADV_DONTNEED) == 0) {
        memset(start, 0, first - start);
        memset(last, 0, end - last);
    } else {
        memset(start, 0, bytes);
    }
}

// The driver's virtual memory, which torch uses for `expandable_segments`.

struct allocation_properties {
    int type, handle_types, location_type, device;
};

struct allocation {
    size_t bytes;
    int device;
    bool was_mapped;
};

EXPORT int cuMemGetAllocationGranularity(size_t *granularity) {
    *granularity = GRANULARITY;
    return SUCCESS;
}

EXPORT int cuMemAddressReserve(void **start, size_t bytes) {
    *start = map(bytes, PROT_NONE);
    if (*start == MAP_FAILED) return lab_unsupported("reserve addresses, because this machine refuses to map them");
    remember((struct block){*start, bytes, 0, DEVICE, current_device(), .is_reservation = true});
    return SUCCESS;
}

EXPORT int cuMemAddressFree(void *start) { return cudaFree(start); }

EXPORT int cuMemCreate(struct allocation **handle, size_t bytes, const struct allocation_properties *properties) {
    int error = take_from_card(card_of(properties->device), bytes);
    if (error) return error;
    *handle = malloc(sizeof **handle);
    **handle = (struct allocation){bytes, properties->device};
    return SUCCESS;
}

EXPORT int cuMemRelease(struct allocation *handle) {
    return_to_card(card_of(handle->device), handle->bytes);
    free(handle);
    return SUCCESS;
}

EXPORT int cuMemMap(void *start, size_t bytes, size_t offset, struct allocation *handle) {
    if (handle->was_mapped) return lab_unsupported("map the same memory twice with cuMemMap");
    handle->was_mapped = true;
    if (mprotect(start, bytes, PROT_READ | PROT_WRITE) != 0)
        return lab_unsupported("allocate memory that the card would have, because this machine refuses to map it");
    remember((struct block){start, bytes, 0, DEVICE, handle->device});
    return SUCCESS;
}

EXPORT int cuMemUnmap(char *start, size_t bytes) {
    for (char *next = start; next < start + bytes && lab_is_mapped(next);)
        next += forget(block_around(next).start).bytes;
    lab_unmappings++;
    madvise(start, bytes, MADV_DONTNEED);
    return mprotect(start, bytes, PROT_NONE) == 0 ? SUCCESS : INVALID_VALUE;
}

NOTHING_TO_DO(cuMemSetAccess)

// The runtime's own pool, which torch uses for `backend:cudaMallocAsync`. It keeps nothing in reserve.

EXPORT int cudaMallocAsync(void **start, size_t bytes, struct stream *stream) {
    if (lab_capture_of(stream)) return lab_unsupported("capture a call of cudaMallocAsync in a graph");
    return allocate(start, bytes, DEVICE, __builtin_return_address(0));
}

EXPORT int cudaFreeAsync(void *start, struct stream *stream) {
    return lab_capture_of(stream) ? lab_unsupported("capture a call of cudaFreeAsync in a graph") : release(start);
}

EXPORT int cudaDeviceGetDefaultMemPool(intptr_t *pool, int device) {
    *pool = device + 1;
    return SUCCESS;
}

EXPORT int cudaMemPoolGetAttribute(intptr_t pool, int attribute, uint64_t *bytes) {
    enum { FIRST_BYTE_COUNT = 5 };
    if (attribute < FIRST_BYTE_COUNT) return lab_unsupported("run a call of cudaMemPoolGetAttribute");
    *bytes = reserved_on(card_of(pool - 1));
    return SUCCESS;
}

NOTHING_TO_DO(cudaMemPoolSetAttribute)
NOTHING_TO_DO(cudaMemPoolTrimTo)
