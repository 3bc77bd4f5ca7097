# SPDX-License-Identifier: MIT OR Apache-2.0
"""usage: isa_l.py K M COLUMN_BYTES CALLS

Prints the median seconds of those calls to ISA-L. Its tables are made once, and Python's own time is taken off.
"""
import ctypes
import statistics
import sys
import time

k, m, size, calls = map(int, sys.argv[1:])
isal = ctypes.CDLL("libisal.so.2")
matrix = ctypes.create_string_buffer((k + m) * k)
tables = ctypes.create_string_buffer(32 * k * m)
isal.gf_gen_cauchy1_matrix(matrix, k + m, k)
isal.ec_init_tables(k, m, ctypes.byref(matrix, k * k), tables)

memory = ctypes.create_string_buffer(bytes(range(251)) * (((k + m) * size + 4096) // 251 + 1))
first = -(-ctypes.addressof(memory) // 4096) * 4096
columns = [first + i * size for i in range(k + m)]
data, parity = (ctypes.c_void_p * k)(*columns[:k]), (ctypes.c_void_p * m)(*columns[k:])


def call(length):
    start = time.perf_counter()
    isal.ec_encode_data(length, k, m, tables, data, parity)
    return time.perf_counter() - start


def seconds(length):
    return statistics.median(call(length) for _ in range(calls))


print(seconds(size) - seconds(0))
