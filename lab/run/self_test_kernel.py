"""`lab doctor` runs this script on a GPU: 32 threads each write an int, into room for 32 or, with OVERRUN, 31.

It talks to the driver directly, so it needs no torch and no network.
"""

import ctypes
import os

PTX = b"""
.version 6.0
.target sm_70
.address_size 64
.visible .entry lab_self_test(.param .u64 numbers)
{
    .reg .u32 %index;
    .reg .u64 %base, %offset;
    ld.param.u64 %base, [numbers];
    cvta.to.global.u64 %base, %base;
    mov.u32 %index, %tid.x;
    mul.wide.u32 %offset, %index, 4;
    add.u64 %base, %base, %offset;
    st.global.u32 [%base], %index;
    ret;
}
"""
THREADS = 32


def main() -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if status := getattr(driver, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUDA status {status}")

    device, numbers = ctypes.c_int(), ctypes.c_uint64()
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    room = THREADS - 1 if os.environ.get("OVERRUN") else THREADS
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), PTX)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"lab_self_test")
    call("cuMemAlloc_v2", ctypes.byref(numbers), ctypes.c_size_t(4 * room))
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(numbers))
    call("cuLaunchKernel", kernel, 1, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
    call("cuCtxSynchronize")
    written = (ctypes.c_uint32 * room)()
    call("cuMemcpyDtoH_v2", written, numbers, ctypes.c_size_t(4 * room))
    assert list(written) == list(range(room)), "the kernel did not run"


if __name__ == "__main__":
    main()
