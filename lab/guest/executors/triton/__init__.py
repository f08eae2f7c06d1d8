"""The Triton executor. Triton's real front end compiles each launch to its IR, TTIR, and numpy walks that.

    compiled, front_end, stored    what `triton.compile` returns here, and how it is made and kept
    shared_memory, autotune        whether a kernel fits the card, and which configuration runs
    widths                         how wide the real compiler makes each load and store
    launch, arguments              one launch, from its arguments to its report
    programs, bounds, coverage     its batches of programs, and how a huge one is checked without running them all
    mlir, flows, plan, walker      the IR, the steps that it becomes, and their control flow
    integers, formats, undefined   the values of a walk
    arithmetic, blocks, combiners, libdevice, ptx    the operations that compute
    accesses, memory, transfers, atomics             the operations on memory, and their checks

Until a kernel is compiled, nothing is loaded but `driver` and `autotune`.
"""

NAME = "Triton"
