"""The Triton executor. Triton's real front end compiles each launch to its IR, TTIR, and numpy walks that.

    compiled, stored               what `triton.compile` returns here, and how it is kept
    front_end, back_end            the IR that the checker runs, and what the rest of the compiler makes of it
    autotune                       which configuration runs
    launch, arguments              one launch, from its arguments to its report
    programs, bounds, coverage     its batches of programs, and how a huge one is checked without running them all
    repeats                        the launches that need no second check
    mlir, flows, plan, walker      the IR, the steps that it becomes, and their control flow
    turns                          programs that wait for one another
    printing                       `tl.device_print`
    descriptors, hints             the rules of TMA, and promises of alignment
    integers, formats, undefined   the values of a walk
    arithmetic, blocks, combiners, scaled_products, libdevice, ptx    the operations that compute
    accesses, memory, transfers, atomics                              the operations on memory, and their checks

Until a kernel is compiled, nothing is loaded but `driver` and `autotune`.
"""

NAME = "Triton"
