"""numba_calls.py LIBCUDART

Leaks device memory from functions that numba compiles. One is compiled before `ready`, and the other after it, with
debug information.

Prints {blocks}: how many each function leaks.
"""

import ctypes
import sys

import numba
import workload

BLOCKS = 30

cuda_malloc = ctypes.CDLL(sys.argv[1]).cudaMalloc
cuda_malloc.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
cuda_malloc.restype = ctypes.c_int
block = ctypes.c_void_p()


def early(address: int) -> int:
    status: int = cuda_malloc(address, 4096)
    return status


def late(address: int) -> int:
    status: int = cuda_malloc(address, 512)
    return status


def main() -> None:
    functions = [numba.njit("int64(uint64)")(early)]
    workload.ready()
    for number in range(2):
        if number == 1:
            functions.append(numba.njit("int64(uint64)", debug=True)(late))
        for _ in range(BLOCKS):
            assert functions[number](ctypes.addressof(block)) == 0
    workload.done({"blocks": BLOCKS})


main()
