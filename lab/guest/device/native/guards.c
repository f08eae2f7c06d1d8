// Catches the host at pinned memory that a copy is still using, whether it comes from torch, numpy or compiled code.
//
// The pages of a copy in flight are protected until the host has waited for it. A fault inside the copy's bytes is a
// race. Any other access to those pages is let through, one instruction at a time.
#include "stand_in.h"
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { TRAP_FLAG = 0x100, MOST_PAGES_OF_AN_INSTRUCTION = 16 };
// As LAUNCHES_KEPT in memory/history.py: a card has finished a copy that so many others follow.
enum { MOST_GUARDS = 8192 };
// No guard has this number. It tells Python that pages did not get the rights that they should have.
enum { NOT_PROTECTED = 0 };

struct range {
    uintptr_t start, end;
};

struct guard {
    struct range bytes, pages;
    // The host may still read what the card only reads.
    bool is_written;
    int timeline;
    uint64_t time, number;
    // The thread that is doing a launch's work on these bytes, if any is.
    pthread_t lifted_by;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct guard guards[MOST_GUARDS];
EXPORT int lab_guard_count;
static uintptr_t page_size;
static struct sigaction earlier_on_fault, earlier_on_trap;
static __thread uintptr_t opened_pages[MOST_PAGES_OF_AN_INSTRUCTION];
static __thread int opened_count;

// Takes the number of the guard that the host has run into.
EXPORT int (*lab_on_guard)(void *number);

static bool overlap(struct range one, struct range other) { return one.start < other.end && other.start < one.end; }

static void report_soon(uint64_t number) {
    int (*call_soon)(int (*)(void *), void *) = dlsym(RTLD_DEFAULT, "Py_AddPendingCall");
    if (lab_on_guard) call_soon(lab_on_guard, (void *)number);
}

// It fails once the process has too many mappings. Locks are held here, so Python is told later.
static bool protect(struct range pages, int rights) {
    if (mprotect((void *)pages.start, pages.end - pages.start, rights) == 0) return true;
    report_soon(NOT_PROTECTED);
    return false;
}

static void protect_as_guarded(struct range pages) {
    protect(pages, PROT_READ | PROT_WRITE);
    for (int is_written = 0; is_written <= 1; is_written++)
        for (struct guard *guard = guards; guard < guards + lab_guard_count; guard++) {
            if (guard->lifted_by || guard->is_written != is_written || !overlap(guard->pages, pages)) continue;
            uintptr_t start = guard->pages.start > pages.start ? guard->pages.start : pages.start;
            uintptr_t end = guard->pages.end < pages.end ? guard->pages.end : pages.end;
            protect((struct range){start, end}, is_written ? PROT_NONE : PROT_READ);
        }
}

// The guards stay in the order of their age.
static void drop(int index) {
    struct range pages = guards[index].pages;
    memmove(guards + index, guards + index + 1, (--lab_guard_count - index) * sizeof *guards);
    protect_as_guarded(pages);
}

void release_guards(const struct clock *host) {
    if (!lab_guard_count) return;
    pthread_mutex_lock(&lock);
    for (int i = lab_guard_count - 1; i >= 0; i--)
        if (guards[i].time <= time_in(host, guards[i].timeline)) drop(i);
    pthread_mutex_unlock(&lock);
}

EXPORT void lab_drop_guards(uintptr_t start, uintptr_t end) {
    if (!lab_guard_count) return;
    pthread_mutex_lock(&lock);
    for (int i = lab_guard_count - 1; i >= 0; i--)
        if (overlap(guards[i].bytes, (struct range){start, end})) drop(i);
    pthread_mutex_unlock(&lock);
}

// Lifts the guards that would stop a write to these bytes, or only those that would stop a read.
EXPORT void lab_lift_guards(uintptr_t start, uintptr_t end, bool for_a_write) {
    pthread_mutex_lock(&lock);
    for (struct guard *guard = guards; guard < guards + lab_guard_count; guard++)
        if ((for_a_write || guard->is_written) && overlap(guard->bytes, (struct range){start, end})) {
            guard->lifted_by = pthread_self();
            protect_as_guarded(guard->pages);
        }
    pthread_mutex_unlock(&lock);
}

EXPORT void lab_restore_guards(void) {
    pthread_mutex_lock(&lock);
    for (struct guard *guard = guards; guard < guards + lab_guard_count; guard++)
        if (guard->lifted_by == pthread_self()) {
            guard->lifted_by = 0;
            protect_as_guarded(guard->pages);
        }
    pthread_mutex_unlock(&lock);
}

EXPORT bool lab_is_guarding(uint64_t number) {
    pthread_mutex_lock(&lock);
    bool is_found = false;
    for (int i = 0; i < lab_guard_count && !is_found; i++) is_found = guards[i].number == number;
    pthread_mutex_unlock(&lock);
    return is_found;
}

// The earlier handler may hand the signal back to this one, which must then end the process.
static void pass_on(int number, struct sigaction *earlier) {
    sigaction(number, earlier, NULL);
    *earlier = (struct sigaction){.sa_handler = SIG_DFL};
    raise(number);
}

// A worker of OpenMP has no Python stack, and may not get the GIL, so the main thread reports for it.
static void report(uint64_t number) {
    void *(*python_state)(void) = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    if (lab_on_guard && python_state()) lab_on_guard((void *)number);
    else report_soon(number);
}

// Only x86 can stop after one instruction. Elsewhere the page stays open.
static bool open_for_one_instruction(struct range page, ucontext_t *context) {
    if (!protect(page, PROT_READ | PROT_WRITE)) return false;
#ifdef __x86_64__
    if (opened_count < MOST_PAGES_OF_AN_INSTRUCTION) opened_pages[opened_count++] = page.start;
    context->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
#endif
    return true;
}

static void on_trap(int number, siginfo_t *info, void *context) {
    if (!opened_count) return pass_on(number, &earlier_on_trap);
#ifdef __x86_64__
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
#endif
    pthread_mutex_lock(&lock);
    while (opened_count) {
        uintptr_t start = opened_pages[--opened_count];
        protect_as_guarded((struct range){start, start + page_size});
    }
    pthread_mutex_unlock(&lock);
}

// A fault on a page that can be read is a write. On any other it may be either, and only a read is taken for certain.
static int guard_at(uintptr_t address, struct range page) {
    int reading = -1;
    bool is_readable = true;
    for (int i = 0; i < lab_guard_count; i++) {
        if (guards[i].lifted_by) continue;
        bool is_inside = overlap(guards[i].bytes, (struct range){address, address + 1});
        if (is_inside && guards[i].is_written) return i;
        if (is_inside) reading = i;
        if (guards[i].is_written && overlap(guards[i].pages, page)) is_readable = false;
    }
    return is_readable ? reading : -1;
}

static void on_fault(int number, siginfo_t *info, void *context) {
    if (info->si_code != SEGV_ACCERR || !lab_is_pinned(info->si_addr)) return pass_on(number, &earlier_on_fault);
    uintptr_t address = (uintptr_t)info->si_addr, first = address / page_size * page_size;
    struct range page = {first, first + page_size};
    pthread_mutex_lock(&lock);
    int index = guard_at(address, page);
    uint64_t hit = index < 0 ? 0 : guards[index].number;
    bool is_stuck = !hit && !open_for_one_instruction(page, context), had_guards = lab_guard_count;
    if (hit) drop(index);
    // Without guards the mappings merge again. If that does not open the page either, it would fault for ever.
    while (is_stuck && lab_guard_count) drop(lab_guard_count - 1);
    pthread_mutex_unlock(&lock);
    if (hit || is_stuck) report(hit ? hit : NOT_PROTECTED);
    if (is_stuck && !had_guards) pass_on(number, &earlier_on_fault);
}

static void handle(int number, void (*handler)(int, siginfo_t *, void *), struct sigaction *earlier) {
    struct sigaction own = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_NODEFER}, replaced;
    sigaction(number, &own, &replaced);
    if (replaced.sa_sigaction != handler) *earlier = replaced;
}

// Others install handlers too, so this is repeated. It does nothing before the first guard.
EXPORT void lab_handle_faults(void) {
    if (!page_size) return;
    handle(SIGSEGV, on_fault, &earlier_on_fault);
    handle(SIGTRAP, on_trap, &earlier_on_trap);
}

static void start_afresh_in_a_child(void) {
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    lab_drop_guards(0, UINTPTR_MAX);
}

// Guards these pinned bytes until the host has waited for the timeline's present work. `number` is not 0.
EXPORT void lab_guard(uintptr_t start, uintptr_t end, bool is_written, int timeline, uint64_t time, uint64_t number) {
    if (!page_size) {
        page_size = sysconf(_SC_PAGESIZE);
        pthread_atfork(NULL, NULL, start_afresh_in_a_child);
    }
    lab_handle_faults();
    struct range pages = {start / page_size * page_size, (end + page_size - 1) / page_size * page_size};
    // The ends of registered memory may share their pages with anything.
    if (!lab_is_pinned((char *)pages.start)) pages.start += page_size;
    if (!lab_is_pinned((char *)pages.end - 1)) pages.end -= page_size;
    if (pages.start >= pages.end) return;
    pthread_mutex_lock(&lock);
    // A wait for this copy also ends those before it on its own stream, and no others.
    for (int i = lab_guard_count - 1; i >= 0; i--) {
        bool is_alike =
            guards[i].bytes.start == start && guards[i].bytes.end == end && guards[i].is_written == is_written;
        if (is_alike && guards[i].timeline == timeline) drop(i);
    }
    if (lab_guard_count == MOST_GUARDS) drop(0);
    guards[lab_guard_count++] = (struct guard){{start, end}, pages, is_written, timeline, time, number};
    protect_as_guarded(pages);
    pthread_mutex_unlock(&lock);
}
