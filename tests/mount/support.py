# SPDX-License-Identifier: MIT OR Apache-2.0
"""A mount for each test. The tests run as root, with csdctl on PATH and their folders in $TMPDIR."""

import contextlib
import json
import os
import random
import shutil
import struct
import subprocess
import tempfile
import time
import traceback
import unittest
from pathlib import Path

MIB = 1 << 20
ALICE, BOB = 2001, 2002
MAGIC = {"zstd": b"\x28\xb5\x2f\xfd", "gzip": b"\x1f\x8b\x08"}


def text(length, seed=0):
    """Lines that compress well. No two blocks of it are alike."""
    block = b"".join(b"%d was served from the cache\n" % (n * n + seed) for n in range(999))
    return b"".join(b"%d\n" % n + block for n in range(length // len(block) + 1))[:length]


def noise(length):
    return random.Random(length).randbytes(length)


def acl(mode):
    """The value of an access ACL that says only what a mode does."""
    entries = (1, mode >> 6), (4, mode >> 3), (32, mode)
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", tag, bits & 7, -1) for tag, bits in entries)


def run(*words, status=0, **how):
    done = subprocess.run([str(word) for word in words], capture_output=True, **how)
    assert done.returncode == status, done
    return done


def wait_until(holds, seconds=60):
    end = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < end, "it never came true"
        time.sleep(0.02)


def in_child(work, user=None, groups=()):
    """Calls work in another process, which may be a user's."""
    child = os.fork()
    if child == 0:
        try:
            if user:
                os.setgroups(groups)
                os.setgid(user)
                os.setuid(user)
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


class Mounted(unittest.TestCase):
    options = ("--idle", "999", "--member-size", "64K")

    def setUp(self):
        self.top = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, self.top)
        self.backing, self.mnt = self.top / "backing", self.top / "mnt"
        for folder in self.top, self.backing, self.mnt:
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
        self.addCleanup(subprocess.run, ["umount", "-lq", self.mnt], capture_output=True)
        if self.options is not None:
            self.mount(*self.options)

    def mount(self, *options):
        run("csdctl", "mount", *options, self.backing, self.mnt)

    def remount(self, *options):
        run("umount", self.mnt)
        self.mount(*options or self.options)

    def flush(self):
        run("csdctl", "mount", "--flush", self.mnt)

    def status(self):
        lines = run("csdctl", "mount", "--status", self.mnt, "--json").stdout.splitlines()
        *files, total = map(json.loads, lines)
        return {os.path.relpath(file["file"], self.mnt): file for file in files}, total

    def compressed(self, name, content):
        """Writes a file through the mount, and has it compressed."""
        (self.mnt / name).write_bytes(content)
        self.flush()
        self.assertTrue(self.is_compressed(name))
        return self.mnt / name

    def is_compressed(self, name):
        with open(self.backing / name, "rb") as file:
            return file.read(4).startswith(tuple(MAGIC.values()))

    def without_the_mount(self, name):
        """The content of a backing file, by the stock tools."""
        stored = (self.backing / name).read_bytes()
        tools = [tool for tool, magic in MAGIC.items() if stored.startswith(magic)]
        return run(tools[0], "-dc", input=stored).stdout if tools else stored

    def expect(self, name, content):
        self.assertTrue((self.mnt / name).read_bytes() == content, name)
        self.assertTrue(self.without_the_mount(name) == content, name)

    @contextlib.contextmanager
    def fails_with(self, errno):
        with self.assertRaises(OSError) as caught:
            yield
        self.assertEqual(caught.exception.errno, errno)
