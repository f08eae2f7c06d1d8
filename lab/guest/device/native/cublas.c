// cuBLAS and cuBLASLt, for probes only. With a handle, torch's own code allocates the workspaces that it would on a
// card, and the probe of a matrix product gets to its end. The other calls that take a handle are unsupported.
#include "stand_in.h"
#include <stdlib.h>

enum { CUBLAS_NOT_INITIALIZED = 1 };

struct workspace {
    void *start;
    size_t bytes;
};

// Those that this thread has last given to cuBLAS and to cuBLASLt, unless they are one, or have been freed.
static __thread struct workspace workspaces[2];

void forget_workspace(void *start) {
    for (int i = 0; i < 2; i++)
        if (workspaces[i].start == start) workspaces[i] = (struct workspace){0};
}

// Returns the size of one of the two if it was used since the last call, or else 0.
EXPORT size_t lab_take_workspace_bytes(bool is_lt) {
    size_t bytes = workspaces[is_lt].bytes;
    workspaces[is_lt] = (struct workspace){0};
    return bytes;
}

static int in_a_probe(void) { return is_probing() ? SUCCESS : lab_unsupported("run a call of cuBLAS"); }

#define ONLY_IN_A_PROBE(name) EXPORT int name(void) { return in_a_probe(); }

// The real library takes a handle that is all zeros for one that is not initialised.
EXPORT int cublasCreate_v2(void **handle) {
    resume_after_context_query();
    // It allocates memory on the card.
    if (lab_refuse_unsafe_call()) return CUBLAS_NOT_INITIALIZED;
    *handle = is_probing() ? calloc(1, 1 << 16) : NULL;
    return in_a_probe();
}

EXPORT int cublasDestroy_v2(void *handle) {
    free(handle);
    return SUCCESS;
}

// torch calls this whenever it takes its handle, so no code outside a probe ever gets one.
EXPORT int cublasSetStream_v2(void) {
    resume_after_context_query();
    return in_a_probe();
}

EXPORT int cublasSetWorkspace_v2(void *handle, void *start, size_t bytes) {
    workspaces[0] = (struct workspace){start, bytes};
    return in_a_probe();
}

EXPORT int cublasGetMathMode(void *handle, int *mode) {
    *mode = 0;
    return in_a_probe();
}
ALSO_NAMED(cublasGetPointerMode_v2, cublasGetMathMode);

EXPORT int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d,
                                          void *preference, int wanted, void *algorithms, int *found) {
    *found = 1;
    return in_a_probe();
}

EXPORT int cublasLtMatmul(void *handle, void *product, void *alpha, void *a, void *a_layout, void *b, void *b_layout,
                          void *beta, void *c, void *c_layout, void *d, void *d_layout, void *algorithm, void *start,
                          size_t bytes) {
    if (start != workspaces[0].start) workspaces[1] = (struct workspace){start, bytes};
    return in_a_probe();
}

#define FOR_EACH_DTYPE(name)                                                                                         \
    ONLY_IN_A_PROBE(cublasS##name) ONLY_IN_A_PROBE(cublasD##name) ONLY_IN_A_PROBE(cublasC##name)                     \
    ONLY_IN_A_PROBE(cublasZ##name)

ONLY_IN_A_PROBE(cublasSetMathMode)
ONLY_IN_A_PROBE(cublasSetPointerMode_v2)
ONLY_IN_A_PROBE(cublasSetSmCountTarget)
ONLY_IN_A_PROBE(cublasGemmEx)
ONLY_IN_A_PROBE(cublasGemmStridedBatchedEx)
ONLY_IN_A_PROBE(cublasSgemmEx)
FOR_EACH_DTYPE(gemm_v2)
FOR_EACH_DTYPE(gemmStridedBatched)
FOR_EACH_DTYPE(gemv_v2)
