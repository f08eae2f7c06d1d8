// The kernels and variables that libraries register when they load, and the units that the lab's nvcc has built.
#include "stand_in.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

// `executors/cuda/toolkit/units.py` has the format: these bytes, the architecture, and the rest.
#define UNIT "LAB-UNIT"
enum { INVALID_SYMBOL = 13, SYMBOLS_PER_CHUNK = 1024 };

// Returns the address of a variable on the card, or null.
EXPORT void *(*lab_on_variable)(const struct symbol *variable);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct chunk {
    struct symbol symbols[SYMBOLS_PER_CHUNK];
    int count;
    struct chunk *earlier;
} *latest;

static struct symbol *add(struct symbol symbol) {
    pthread_mutex_lock(&lock);
    if (!latest || latest->count == SYMBOLS_PER_CHUNK) {
        struct chunk *chunk = calloc(1, sizeof *chunk);
        chunk->earlier = latest, latest = chunk;
    }
    struct symbol *added = &latest->symbols[latest->count++];
    *added = symbol;
    pthread_mutex_unlock(&lock);
    return added;
}

// torch registers tens of thousands first, so the search starts at the end.
struct symbol *symbol_at(const void *address) {
    struct symbol *found = NULL;
    pthread_mutex_lock(&lock);
    for (struct chunk *chunk = latest; chunk && !found; chunk = chunk->earlier)
        for (int i = chunk->count - 1; i >= 0 && !found; i--)
            if (chunk->symbols[i].address == address) found = &chunk->symbols[i];
    pthread_mutex_unlock(&lock);
    return found;
}

const char *unit_of(const struct symbol *symbol) { return strncmp(symbol->code, UNIT, strlen(UNIT)) ? NULL : symbol->code; }

int architecture_of(const struct symbol *symbol) { return unit_of(symbol) ? atoi(symbol->code + strlen(UNIT)) : 0; }

// The lab's nvcc gives each library this symbol.
bool is_built_from_source(void *code) {
    Dl_info place;
    void *library = dladdr(code, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    return library && dlsym(library, "lab_built_from_source");
}

// The handle is the compiler's own wrapper, whose second word points at the device's code.
EXPORT void **__cudaRegisterFatBinary(void *wrapper) { return wrapper; }

EXPORT void __cudaRegisterFunction(const char **wrapper, const void *function, char *device_function, const char *name) {
    add((struct symbol){function, name, wrapper[1], -1});
}

EXPORT void __cudaRegisterVar(const char **wrapper, const void *variable, char *device_variable, const char *name,
                              int is_external, size_t bytes) {
    add((struct symbol){variable, name, wrapper[1], bytes});
}

NOTHING_TO_DO(__cudaRegisterFatBinaryEnd)
NOTHING_TO_DO(__cudaUnregisterFatBinary)
NOTHING_TO_DO(__cudaRegisterHostVar)
NOTHING_TO_DO(__cudaRegisterManagedVar)
NOTHING_TO_DO(__cudaInitModule)

EXPORT int cuModuleLoadData(char **module, const char *code) {
    if (strncmp(code, UNIT, strlen(UNIT))) return lab_unsupported("run a call of cuModuleLoadData");
    *module = strdup(code);
    return SUCCESS;
}

EXPORT int cuModuleGetFunction(struct symbol **function, const char *module, const char *name) {
    *function = add((struct symbol){NULL, strdup(name), module, -1});
    (*function)->address = *function;
    return SUCCESS;
}

static int find_in_variable(char **address, const void *on_host, size_t offset, size_t bytes) {
    struct symbol *variable = symbol_at(on_host);
    if (!variable) return fail(INVALID_SYMBOL);
    if (is_probing() || !unit_of(variable) || !lab_on_variable) return fail(lab_unsupported("use a variable of compiled CUDA code"));
    if (offset > variable->bytes || bytes > variable->bytes - offset) return fail(INVALID_VALUE);
    char *start = lab_on_variable(variable);
    *address = start + offset;
    return start ? SUCCESS : fail(NOT_SUPPORTED);
}

EXPORT int cudaGetSymbolAddress(char **address, const void *on_host) { return find_in_variable(address, on_host, 0, 0); }

EXPORT int cudaGetSymbolSize(size_t *bytes, const void *on_host) {
    return symbol_at(on_host) ? (*bytes = symbol_at(on_host)->bytes, SUCCESS) : fail(INVALID_SYMBOL);
}

EXPORT int cudaMemcpyToSymbolAsync(const void *variable, const void *from, size_t bytes, size_t offset, int direction,
                                   struct stream *stream) {
    char *to;
    return find_in_variable(&to, variable, offset, bytes) ?: cudaMemcpyAsync(to, from, bytes, direction, stream);
}

EXPORT int cudaMemcpyFromSymbolAsync(void *to, const void *variable, size_t bytes, size_t offset, int direction,
                                     struct stream *stream) {
    char *from;
    return find_in_variable(&from, variable, offset, bytes) ?: cudaMemcpyAsync(to, from, bytes, direction, stream);
}

EXPORT int cudaMemcpyToSymbol(const void *variable, const void *from, size_t bytes, size_t offset, int direction) {
    char *to;
    return find_in_variable(&to, variable, offset, bytes) ?: cudaMemcpy(to, from, bytes, direction);
}

EXPORT int cudaMemcpyFromSymbol(void *to, const void *variable, size_t bytes, size_t offset, int direction) {
    char *from;
    return find_in_variable(&from, variable, offset, bytes) ?: cudaMemcpy(to, from, bytes, direction);
}
