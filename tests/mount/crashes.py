# SPDX-License-Identifier: MIT OR Apache-2.0
"""What fsync has acknowledged outlives the daemon's death, and a full disk, at every step."""

import contextlib
import errno
import itertools
import os
import subprocess
from pathlib import Path

from support import MIB, Mounted, noise, run, text, wait_until

# Every call with which the daemon changes the backing filesystem during a swap or an append.
CALLS = "pwrite64 ftruncate fchown fchmod fsetxattr fsync fdatasync linkat renameat utimensat".split()
OLD = text(99_999)


def write(file, flags, data):
    descriptor = os.open(file, flags)
    try:
        os.write(descriptor, data)
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class EveryStep(Mounted):
    """strace makes the Nth of one kind of call fail, or kills the daemon there, for each N in turn."""

    options = None

    def start(self):
        daemon = subprocess.Popen(["csdctl", "mount", "-f", "--idle=999", self.backing, self.mnt])
        wait_until(self.mnt.is_mount)
        return daemon

    def strike(self, daemon, injection, act):
        """Ends the daemon. Says whether the injection struck, and whether the act was acknowledged."""
        log = self.top / "log"
        trace = ["-e", f"trace={injection.split(':')[0]}", "-e", f"inject={injection}"]
        with subprocess.Popen(["strace", "-fo", log, *trace, "-p", str(daemon.pid)], stderr=subprocess.PIPE) as tracer:
            self.assertIn(b"attached", tracer.stderr.readline())
            is_acknowledged = False
            with contextlib.suppress(OSError):
                act()
                is_acknowledged = True
            daemon.kill()
        daemon.wait()
        run("umount", "-l", self.mnt)
        was_killed = "KILL" in injection and not is_acknowledged
        return was_killed or "INJECTED" in log.read_text(), is_acknowledged

    def at_every_step(self, is_compressed, act, new):
        steps, daemon, file = 0, self.start(), self.mnt / "f"
        for call, harm in itertools.product(CALLS, ["signal=KILL", "error=ENOSPC"]):
            for count in itertools.count(1):
                write(file, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, OLD)
                if is_compressed:
                    os.getxattr(self.mnt, "user.csd.flush")
                number = file.stat().st_ino
                has_struck, is_acknowledged = self.strike(daemon, f"{call}:{harm}:when={count}", act)
                daemon = self.start()
                if not has_struck:
                    self.assertTrue(is_acknowledged)
                    break
                steps += 1
                self.assertLess(count, 20)
                with self.subTest(call=call, harm=harm, count=count):
                    found = file.read_bytes()
                    self.assertTrue(found == new or found == OLD and not is_acknowledged)
                    self.assertEqual((file.stat().st_ino, os.listdir(self.backing)), (number, ["f"]))
                    wait_until(lambda: self.without_the_mount("f") == found, 10)
        run("umount", self.mnt)
        daemon.wait()
        self.assertGreaterEqual(steps, 8)

    def test_compressing(self):
        self.at_every_step(False, lambda: os.getxattr(self.mnt, "user.csd.flush"), OLD)

    def test_expanding(self):
        self.at_every_step(True, lambda: write(self.mnt / "f", os.O_WRONLY, b"new"), b"new" + OLD[3:])

    def test_appending(self):
        self.at_every_step(True, lambda: write(self.mnt / "f", os.O_WRONLY | os.O_APPEND, b"new"), OLD + b"new")


class FullDisk(Mounted):
    options = None

    def test_nothing_is_lost_and_work_goes_on_once_there_is_room(self):
        self.backing = Path(os.environ["CSD_SMALL_FILESYSTEM"])
        self.mount("--idle=999")
        content = text(2 * MIB)
        file = self.compressed("compressed", content)
        write(self.mnt / "plain", os.O_CREAT | os.O_WRONLY, content)
        with self.fails_with(errno.ENOSPC), open(self.mnt / "filler", "wb", 0) as filler:
            while True:
                filler.write(noise(4096))

        self.assertIn(b"No space left", run("csdctl", "mount", "--flush", self.mnt, status=1).stderr)
        for flags in os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_APPEND:
            with self.fails_with(errno.ENOSPC):
                write(file, flags, noise(MIB))
        for name in "compressed", "plain":
            self.expect(name, content)
        (self.mnt / "filler").unlink()
        wait_until(lambda: os.statvfs(self.mnt).f_bfree > 1000)
        write(file, os.O_WRONLY, b"new")
        self.flush()
        self.assertTrue(self.is_compressed("plain"))
        self.expect("compressed", b"new" + content[3:])
        run("umount", self.mnt)
