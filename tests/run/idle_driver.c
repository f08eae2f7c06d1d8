// A driver that has no card and does nothing. It is enough for the real compute-sanitizer to start its target.
enum { SUCCESS = 0, NOT_INITIALIZED = 3, NOT_FOUND = 500, TABLE_SIZE = 1024 };

static int is_started;
static void *table[TABLE_SIZE];

static long do_nothing(void) { return SUCCESS; }

// The sanitizer reaches the driver through private tables, each of which begins with its size.
int cuGetExportTable(const void **found, const void *id) {
    table[0] = (void *)sizeof table;
    for (int i = 1; i < TABLE_SIZE; i++) table[i] = do_nothing;
    *found = table;
    return SUCCESS;
}

// With VIRTUAL, the virtual GPU's library answers all other calls.
#ifndef VIRTUAL
int cuInit(unsigned flags) {
    is_started = 1;
    return SUCCESS;
}

int cuDeviceGetCount(int *count) {
    *count = 0;
    return is_started ? SUCCESS : NOT_INITIALIZED;
}

int cuDriverGetVersion(int *version) {
    *version = 13020;
    return SUCCESS;
}

int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, int *status) {
    *function = 0;
    return NOT_FOUND;
}

int cuGetProcAddress(const char *name, void **function, int version, unsigned long flags) {
    return cuGetProcAddress_v2(name, function, version, flags, 0);
}
#endif
