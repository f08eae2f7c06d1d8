// What is known to come before what, as vector clocks. All work is done at once, so this only serves to find races.
//
// Time advances at every record and wait, and a launch is stamped with the present time. A clock holds, for each stream,
// the time up to which that stream's launches have finished. Whatever the host knows, every later launch knows too.
#include "stand_in.h"
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

enum { HOST = -1 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct timeline {
    int device;
    struct clock clock;
} *timelines;
static int timeline_count;
// One more than the index, so that 0 stands for none yet.
static int default_timelines[MOST_CARDS];
static struct clock host;

EXPORT _Atomic uint64_t lab_time = 1;

double milliseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

uint64_t time_in(const struct clock *clock, int timeline) {
    return timeline < clock->size ? clock->times[timeline] : 0;
}

static void advance(struct clock *clock, int timeline, uint64_t time) {
    if (timeline >= clock->size) {
        clock->times = realloc(clock->times, (timeline + 1) * sizeof *clock->times);
        while (clock->size <= timeline) clock->times[clock->size++] = 0;
    }
    if (clock->times[timeline] < time) clock->times[timeline] = time;
}

void merge(struct clock *clock, const struct clock *other) {
    for (int i = other->size - 1; i >= 0; i--) advance(clock, i, other->times[i]);
    if (clock->asleep_until < other->asleep_until) clock->asleep_until = other->asleep_until;
}

void clear(struct clock *clock) {
    free(clock->times);
    *clock = (struct clock){0};
}

static struct clock *clock_of(int timeline) { return timeline == HOST ? &host : &timelines[timeline].clock; }

static void merge_timeline(struct clock *clock, int timeline) {
    merge(clock, clock_of(timeline));
    advance(clock, timeline, lab_time);
}

// Ends every change of a clock.
static void tick_and_unlock(int changed) {
    lab_time++;
    if (changed == HOST) release_guards(&host);
    pthread_mutex_unlock(&lock);
}

// A blocking stream and the default stream wait for each other at every launch, so they share a timeline.
EXPORT int lab_timeline(struct stream *stream, int device) {
    if (is_created(stream)) device = stream->device;
    int *own = is_created(stream) && !stream->is_blocking ? &stream->timeline : &default_timelines[device];
    pthread_mutex_lock(&lock);
    if (!*own) {
        timelines = realloc(timelines, (timeline_count + 1) * sizeof *timelines);
        timelines[timeline_count] = (struct timeline){device};
        *own = ++timeline_count;
    }
    pthread_mutex_unlock(&lock);
    return *own - 1;
}

// The time up to which `other` has finished before the next launch of `timeline`, which may be the host.
EXPORT uint64_t lab_known_time(int timeline, int other) {
    pthread_mutex_lock(&lock);
    uint64_t own = time_in(clock_of(timeline), other), of_the_host = time_in(&host, other);
    pthread_mutex_unlock(&lock);
    return own > of_the_host ? own : of_the_host;
}

// `timeline` may be the host.
EXPORT void lab_wait_for_timeline(int timeline, int other) {
    pthread_mutex_lock(&lock);
    merge_timeline(clock_of(timeline), other);
    tick_and_unlock(timeline);
}

// A negative device stands for all.
static void wait_for_device(int timeline, int device) {
    pthread_mutex_lock(&lock);
    for (int other = 0; other < timeline_count; other++)
        if (device < 0 || timelines[other].device == device) merge_timeline(clock_of(timeline), other);
    tick_and_unlock(timeline);
}

static void wait_for_clock(int timeline, const struct clock *clock) {
    pthread_mutex_lock(&lock);
    merge(clock_of(timeline), clock);
    tick_and_unlock(timeline);
}

static int timeline_of(struct stream *stream) { return lab_timeline(stream, current_device()); }

void take_clock(struct clock *clock, struct stream *stream) {
    int timeline = timeline_of(stream);
    pthread_mutex_lock(&lock);
    clear(clock);
    merge_timeline(clock, timeline);
    tick_and_unlock(timeline);
}

void stream_waits_for_clock(struct stream *stream, const struct clock *clock) {
    wait_for_clock(timeline_of(stream), clock);
}
void stream_waits_for_everything(struct stream *stream) { wait_for_device(timeline_of(stream), -1); }
void host_waits_for_clock(const struct clock *clock) { wait_for_clock(HOST, clock); }
void host_waits_for_stream(struct stream *stream) { lab_wait_for_timeline(HOST, timeline_of(stream)); }
void host_waits_for_device(void) { wait_for_device(HOST, current_device()); }

// Only torch.cuda._sleep makes work take time, since a script that calls it expects to find its stream busy.

EXPORT void lab_sleep(int timeline, double milliseconds) {
    pthread_mutex_lock(&lock);
    struct clock *clock = clock_of(timeline);
    clock->asleep_until = finishing_time(clock) + milliseconds;
    pthread_mutex_unlock(&lock);
}

double finishing_time(const struct clock *clock) {
    double now = milliseconds_now(), asleep_until = clock->asleep_until;
    if (asleep_until < host.asleep_until) asleep_until = host.asleep_until;
    return asleep_until > now ? asleep_until : now;
}

bool is_asleep(const struct clock *clock) {
    return clock->asleep_until > host.asleep_until && clock->asleep_until > milliseconds_now();
}
