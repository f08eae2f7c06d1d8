// How much of each card's memory is in use, and the most that ever was.
//
// The processes of a run share the cards, so they keep these figures in one file that each of them maps. The lab reads
// the peaks from it after the run, however the processes have ended.
#include "stand_in.h"
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MOST_CONTEXTS = 1024 };

// What one process has on one card.
struct context {
    uint64_t card, own_bytes, reserved, allocated;
};

// The first two fields are described at MEMORY_FILE in the protocol. A process locks byte N of the file for as long as
// `contexts[N]` is its own, and the system lifts that lock when the process ends.
static struct usage {
    _Atomic uint64_t card_count;
    struct { _Atomic uint64_t allocated, reserved; } peaks[MOST_CARDS];
    _Atomic uint64_t context_count;
    volatile struct context contexts[MOST_CONTEXTS];
} *usage;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int file = -1;
static struct {
    volatile struct context *shared;
    uint64_t reserved, allocated;
} own[MOST_CARDS];

// What this process has taken from all cards, without its contexts.
EXPORT uint64_t lab_all_used_bytes;

static void forget_parent(void) {
    if (usage) munmap(usage, sizeof *usage);
    usage = NULL;
    memset(own, 0, sizeof own);
    pthread_mutex_init(&lock, NULL);
}
__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(NULL, NULL, forget_parent); }

static void raise_to(_Atomic uint64_t *most, uint64_t value) {
    for (uint64_t seen = *most; seen < value && !atomic_compare_exchange_weak(most, &seen, value);) {}
}

static bool map_file(void) {
    if (usage) return true;
    file = open(lab_profile.memory_file, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0 || ftruncate(file, sizeof *usage) != 0) return false;
    void *mapped = mmap(NULL, sizeof *usage, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    return (usage = mapped == MAP_FAILED ? NULL : mapped);
}

static bool set_lock(int index, short type) {
    return fcntl(file, F_SETLK, &(struct flock){.l_type = type, .l_start = index, .l_len = 1}) == 0;
}

// A process can always take its own lock again, so it must know its own contexts.
static bool take_over(int index) {
    volatile struct context *context = &usage->contexts[index];
    if (own[context->card].shared == context || !set_lock(index, F_WRLCK)) return false;
    *context = (struct context){0};
    return true;
}

static void drop_ended_processes(int card) {
    for (uint64_t i = 0; i < usage->context_count; i++)
        if (usage->contexts[i].card == card && usage->contexts[i].own_bytes && take_over(i)) set_lock(i, F_UNLCK);
}

static struct context sum_on(int card) {
    struct context sum = {0};
    for (uint64_t i = 0; i < usage->context_count; i++) {
        struct context each = usage->contexts[i];
        if (each.card != card) continue;
        sum.own_bytes += each.own_bytes;
        sum.reserved += each.reserved;
        sum.allocated += each.allocated;
    }
    return sum;
}

static uint64_t used_on(int card) {
    drop_ended_processes(card);
    struct context sum = sum_on(card);
    uint64_t used = sum.own_bytes + sum.reserved;
    return used < lab_profile.memory_bytes ? used : lab_profile.memory_bytes;
}

static void publish(int card) {
    if (!own[card].shared) return;
    own[card].shared->reserved = own[card].reserved;
    own[card].shared->allocated = own[card].allocated;
}

static void update_peaks(int card) {
    if (!own[card].shared) return;
    struct context sum = sum_on(card);
    // Another process may have ended since it was last looked for.
    if (sum.own_bytes > own[card].shared->own_bytes && sum.allocated > usage->peaks[card].allocated) {
        drop_ended_processes(card);
        sum = sum_on(card);
    }
    raise_to(&usage->peaks[card].allocated, sum.allocated);
    raise_to(&usage->peaks[card].reserved, sum.reserved);
}

bool create_context(int card) {
    if (own[card].shared) return true;
    pthread_mutex_lock(&lock);
    for (int i = 0; i < MOST_CONTEXTS && !own[card].shared && map_file(); i++) {
        if (!take_over(i)) continue;
        usage->contexts[i] = (struct context){card, lab_profile.context_bytes};
        own[card].shared = &usage->contexts[i];
        raise_to(&usage->context_count, i + 1);
        raise_to(&usage->card_count, lab_profile.count);
    }
    pthread_mutex_unlock(&lock);
    return own[card].shared;
}

uint64_t lab_used_bytes(int card) {
    pthread_mutex_lock(&lock);
    uint64_t used = map_file() ? used_on(card) : 0;
    pthread_mutex_unlock(&lock);
    return used;
}

uint64_t reserved_on(int card) { return own[card].reserved; }

int take_from_card(int card, size_t bytes) {
    if (!create_context(card)) return lab_unsupported("lock and map the file in which it counts the cards' memory");
    pthread_mutex_lock(&lock);
    bool fits = bytes <= lab_profile.memory_bytes - used_on(card);
    if (fits) {
        own[card].reserved += bytes;
        lab_all_used_bytes += bytes;
        publish(card);
        update_peaks(card);
    }
    pthread_mutex_unlock(&lock);
    return fits ? SUCCESS : OUT_OF_MEMORY;
}

void return_to_card(int card, size_t bytes) {
    pthread_mutex_lock(&lock);
    own[card].reserved -= bytes;
    lab_all_used_bytes -= bytes;
    publish(card);
    pthread_mutex_unlock(&lock);
}

void set_allocated(int card, size_t bytes) {
    pthread_mutex_lock(&lock);
    bool has_grown = bytes > own[card].allocated;
    own[card].allocated = bytes;
    publish(card);
    if (has_grown) update_peaks(card);
    pthread_mutex_unlock(&lock);
}
