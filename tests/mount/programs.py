# SPDX-License-Identifier: MIT OR Apache-2.0
"""Programs through read and write."""

import errno
import os
import re
import threading
from pathlib import Path

from support import ALICE, BOB, Mounted, in_child, run, text

READ, WRITE = "user.process.csd_read_stream", "user.process.csd_write_event"
MANUAL = Path(os.environ.get("CSD_MANUAL", Path(__file__).parent / "../../Documentation")) / "mount.md"


def summary(least, most, total, count):
    return b"min %d\nmax %d\nsum %d\ncount %d\nskipped 0\n" % (least, most, total, count)


class Programs(Mounted):
    def setUp(self):
        super().setUp()
        run("csdctl", "generate", "programs", "--out", self.mnt)

    def test_a_stream_is_for_one_process_and_from_one_moment(self):
        content, log = text(1_500_000), self.mnt / "log"
        expected = b"".join(line for line in content.splitlines(True) if b"1" in line)
        by_number = b"%d" % (self.mnt / "filter.o").stat().st_ino
        for name, is_compressed in (bytes(self.mnt / "filter.o"), False), (by_number, True):
            log.write_bytes(content)
            if is_compressed:
                self.flush()
            with open(log, "rb") as opened_before:
                os.setxattr(log, READ, name + b"\0" + b"1")
                in_child(lambda: self.assertTrue(log.read_bytes() == content))
                in_child(lambda: log.write_bytes(b"1 other\n"))
                self.assertTrue(opened_before.read() == expected)
            seen = []
            reader = threading.Thread(target=lambda: seen.append(log.read_bytes()))
            reader.start()
            reader.join()
            self.assertTrue(seen == [expected])
            os.removexattr(log, READ)
            self.assertEqual(log.read_bytes(), b"1 other\n")

    def test_output_may_be_longer_than_the_file_and_the_program_compressed(self):
        (self.mnt / "one").write_bytes(b"7\n")
        self.flush()
        self.assertTrue(self.is_compressed("column.o"))
        os.setxattr(self.mnt / "one", READ, b"column.o")
        (self.mnt / "column.o").write_bytes(b"")
        self.assertEqual((self.mnt / "one").read_bytes(), summary(7, 7, 7, 1))

    def test_an_event_sees_what_the_process_writes_and_no_more(self):
        table = self.mnt / "table"
        for mode in "wb", "ab", "r+b", "a+b":
            self.compressed("table", b"999\n" * 9999)
            with open(table, mode, 0) as file:
                os.setxattr(file.fileno(), WRITE, b"column.o")
                file.write(b"5\n3\n")
                os.fsync(file.fileno())
                self.assertEqual(os.getxattr(table, "user.csd.result"), summary(3, 5, 8, 2), mode)
                if mode == "r+b":
                    in_child(lambda: os.pwrite(file.fileno(), b"888\n", 4))
                    file.seek(8)
                file.write(b"100\n")
            self.assertEqual(os.getxattr(table, "user.csd.result"), summary(3, 100, 108, 3), mode)
            os.removexattr(table, WRITE)
        self.assertEqual(os.listxattr(table), [])

    def test_a_fault_is_eio_for_its_caller_alone(self):
        file = self.mnt / "f"
        file.write_bytes(b"1\n")
        for value, cause in (b"filter.o", b"takes one argument"), (b"filter.c", b"filter.c: "):
            os.setxattr(file, READ, value)
            with self.fails_with(errno.EIO):
                file.read_bytes()
            self.assertIn(cause, os.getxattr(file, "user.csd.error"))
            in_child(lambda: self.assertEqual(file.read_bytes(), b"1\n"))
        os.removexattr(file, READ)
        os.setxattr(file, WRITE, b"filter.o")
        with self.fails_with(errno.EIO):
            file.write_bytes(b"kept\n")
        self.assertIn(b"takes one argument", os.getxattr(file, "user.csd.error"))
        self.assertEqual(file.read_bytes(), b"kept\n")

    def test_the_process_must_be_able_to_read_the_program(self):
        file, folder = self.mnt / "f", self.mnt / "shut"
        file.write_bytes(b"1\n")
        file.chmod(0o666)
        folder.mkdir(0o700)
        (self.mnt / "entropy.o").rename(folder / "entropy.o")
        os.chown(self.mnt / "column.o", 0, BOB)
        (self.mnt / "column.o").chmod(0o640)
        os.symlink(self.backing / "filter.o", self.mnt / "outside")
        number = b"%d" % (folder / "entropy.o").stat().st_ino

        def refused():
            for value, cause in [
                (b"column.o", errno.EACCES),
                (b"shut/entropy.o", errno.EACCES),
                (number, errno.EACCES),
                (b"absent", errno.ENOENT),
                (b"outside", errno.ENOENT),
                (bytes(self.backing / "filter.o"), errno.ENOENT),
                (b"77", errno.ENOENT),
                (b".", errno.EINVAL),
            ]:
                with self.fails_with(cause):
                    os.setxattr(file, READ, value)
                self.assertIn(value, os.getxattr(file, "user.csd.error"))
            self.assertEqual(file.read_bytes(), b"1\n")

        def allowed():
            os.setxattr(file, READ, b"column.o")
            self.assertEqual(file.read_bytes(), summary(1, 1, 1, 1))

        in_child(refused, ALICE)
        in_child(allowed, ALICE, groups=[BOB])

    def test_the_manuals_examples_print_what_it_shows(self):
        examples = re.findall(r"```python\n(.*?)```\n\n```\n(.*?)```", MANUAL.read_text(), re.S)
        self.assertEqual(len(examples), 2)
        for code, shown in examples:
            self.assertEqual(run("python3", "-c", code.replace("/data", str(self.mnt))).stdout.decode(), shown)
