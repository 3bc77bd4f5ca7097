# SPDX-License-Identifier: MIT OR Apache-2.0
"""The library through ctypes, against Python's own codecs. Run it in an empty folder.

With a second folder as its argument, it is in the rig, and checks each job on files by the emulator's counters.
"""

import ctypes
import gzip
import hashlib
import json
import os
import random
import subprocess
import sys
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p

# These numbers are the ABI, so they are written out here and not read from the header.
COMPRESS, DECOMPRESS, COPY, HASH, EC_ENCODE, EC_DECODE = range(1, 7)
ALGORITHM, PARITY_SHARDS = 6, 7
BYTES_IN, BYTES_OUT, PATH, RETRIES = 2, 3, 4, 5
CPU, HOST_MEMORY, P2P = 1, 2, 3

csd = ctypes.CDLL("libnvme-csd.so.1")
for name, result, arguments in [
    ("set", c_int, [c_int, c_uint64]),
    ("input_fd", c_int, [c_int]),
    ("output_fd", c_int, [c_int]),
    ("input_memory", c_int, [c_char_p, c_size_t]),
    ("output_memory", c_int, []),
    ("run", c_int, []),
    ("info", c_int64, [c_int]),
    ("message", c_char_p, []),
    ("data", c_void_p, [c_size_t, ctypes.POINTER(c_size_t)]),
    ("free", None, []),
]:
    function = getattr(csd, f"csd_job_{name}")
    function.restype, function.argtypes = result, [c_void_p, *arguments]
csd.csd_job_new.restype = c_void_p

in_rig = len(sys.argv) > 1
other = sys.argv[1] if in_rig else "."


def run(operation, inputs, outputs, options={}):
    """Endpoints are names of files, or else memory. Gives the job's data and its info."""
    job = csd.csd_job_new(operation)
    for option, value in options.items():
        csd.csd_job_set(job, option, value)
    for source in inputs:
        if isinstance(source, str):
            with open(source, "rb") as file:
                csd.csd_job_input_fd(job, file.fileno())
        else:
            csd.csd_job_input_memory(job, source, len(source))
    for destination in outputs:
        if destination:
            with open(destination, "wb") as file:
                csd.csd_job_output_fd(job, file.fileno())
        else:
            csd.csd_job_output_memory(job)
    assert csd.csd_job_run(job) == 0, csd.csd_job_message(job)
    data, size = [], c_size_t()
    while pointer := csd.csd_job_data(job, len(data), size):
        data.append(ctypes.string_at(pointer, size.value))
    info = {key: csd.csd_job_info(job, key) for key in (BYTES_IN, BYTES_OUT, PATH, RETRIES)}
    csd.csd_job_free(job)
    return data, info


def in_memory(operation, inputs, outputs=1, options={}):
    data, info = run(operation, inputs, [None] * outputs, options)
    assert info[PATH] == (HOST_MEMORY if in_rig else CPU), info
    return data


def counters():
    return json.loads(subprocess.check_output("sync; rigctl counters", shell=True))


def on_files(operation, inputs, outputs, options={}):
    if not in_rig:
        return run(operation, inputs, outputs, options)[0]
    # The files' data goes, and what the filesystems know of them stays.
    os.sync()
    for name in inputs:
        with open(name) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before = counters()
    data, info = run(operation, inputs, outputs, options)
    moved = {key: count - before[key] for key, count in counters().items() if key.endswith("_bytes")}
    print(operation, info, moved)
    assert info[PATH] == P2P and moved["host_bytes"] < len(plain) / 100
    assert moved["peer_bytes"] >= 1.9 * (info[BYTES_IN] + info[BYTES_OUT])
    return data


def read(name):
    with open(name, "rb") as file:
        return file.read()


small = random.Random(1).randbytes(50_000).hex().encode()
for message in (b"", small):
    assert gzip.decompress(in_memory(COMPRESS, [message])[0]) == message
    assert in_memory(DECOMPRESS, [gzip.compress(message)]) == [message]
    assert in_memory(COPY, [message]) == [message]
assert in_memory(HASH, [small], 0) == [hashlib.sha256(small).digest()]
assert in_memory(HASH, [b"123456789"], 0, {ALGORITHM: 2}) == [bytes.fromhex("e3069283")]
shards = in_memory(EC_ENCODE, [small], 6, {PARITY_SHARDS: 2})
assert in_memory(EC_DECODE, shards[:1:-1]) == [small]

plain = (small * 700)[: 64 << 20] if in_rig else small
with open("plain", "wb") as file:
    file.write(plain)
on_files(COMPRESS, ["plain"], [f"{other}/packed"])
assert gzip.decompress(read(f"{other}/packed")) == plain
shards = [f"{other}/shard{index}" for index in range(3)]
on_files(EC_ENCODE, ["plain"], shards, {PARITY_SHARDS: 1})
for operation, inputs in [(DECOMPRESS, [f"{other}/packed"]), (COPY, ["plain"]), (EC_DECODE, shards[1:])]:
    on_files(operation, inputs, [f"again{operation}"])
    assert read(f"again{operation}") == plain
assert on_files(HASH, ["plain"], []) == [hashlib.sha256(plain).digest()]
subprocess.run(["csdctl", "ec", "decode", "-o", "by-csdctl", *shards[:2]], check=True, capture_output=True)
assert read("by-csdctl") == plain

if in_rig:
    subprocess.run(["rigctl", "fault", "corrupt", "--after", "1"], check=True)
    data, info = run(COMPRESS, [small], [None])
    assert gzip.decompress(data[0]) == small and info[RETRIES] == 1, info
