#!/usr/bin/env python3
# SPDX-License-Identifier: MIT OR Apache-2.0
"""Prints the SHA-256 of each file, as sha256sum does. The jobs run at once, under asyncio."""

import asyncio
import ctypes
import sys
from ctypes import c_char_p, c_int, c_size_t, c_void_p

CSD_HASH = 4

csd = ctypes.CDLL("libnvme-csd.so.1")
csd.csd_job_new.restype = csd.csd_job_data.restype = c_void_p
csd.csd_job_message.restype = c_char_p
csd.csd_job_input_fd.argtypes = csd.csd_job_wait.argtypes = [c_void_p, c_int]
csd.csd_job_start.argtypes = csd.csd_job_message.argtypes = csd.csd_job_free.argtypes = [c_void_p]
csd.csd_job_data.argtypes = [c_void_p, c_size_t, ctypes.POINTER(c_size_t)]


async def digest(name: str) -> str:
    job, loop, ended = csd.csd_job_new(CSD_HASH), asyncio.get_running_loop(), asyncio.Event()
    try:
        with open(name, "rb") as file:
            csd.csd_job_input_fd(job, file.fileno())
        if (fd := csd.csd_job_start(job)) >= 0:
            loop.add_reader(fd, ended.set)
            try:
                await ended.wait()
            finally:
                loop.remove_reader(fd)
        if error := csd.csd_job_wait(job, 0):
            raise OSError(-error, csd.csd_job_message(job).decode())
        size = c_size_t()
        data = csd.csd_job_data(job, 0, size)
        return f"{ctypes.string_at(data, size.value).hex()}  {name}"
    finally:
        csd.csd_job_free(job)


async def main() -> None:
    print(*await asyncio.gather(*map(digest, sys.argv[1:])), sep="\n")


asyncio.run(main())
