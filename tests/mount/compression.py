# SPDX-License-Identifier: MIT OR Apache-2.0
"""Files are compressed behind the mount, and applications cannot tell."""

import concurrent.futures
import ctypes
import errno
import fcntl
import mmap
import os
import random
import stat

from support import ALICE, BOB, MIB, Mounted, acl, in_child, noise, run, text, wait_until


def described(path):
    it = os.lstat(path)
    names = os.listxattr(path)
    times = it.st_atime_ns, it.st_mtime_ns, it.st_ctime_ns
    return it.st_ino, it.st_size, it.st_mode, it.st_uid, it.st_gid, times, {n: os.getxattr(path, n) for n in names}


def forget():
    with open("/proc/sys/vm/drop_caches", "w") as caches:
        caches.write("2")


class Files(Mounted):
    def test_idle_files_become_standard_ones_and_read_at_any_offset(self):
        content, rng = text(MIB + 7), random.Random(1)
        for name in "zstd", "gzip":
            self.remount("--format", name, "--idle", "0", "--member-size", "64K")
            (self.mnt / name).write_bytes(content)
            wait_until(lambda: self.is_compressed(name))
            self.expect(name, content)
            with open(self.mnt / name, "rb") as file:
                for offset in rng.sample(range(MIB), 20) + [MIB + 6, MIB + 7, 2 * MIB]:
                    self.assertTrue(os.pread(file.fileno(), 70_000, offset) == content[offset:offset + 70_000])
                self.assertTrue(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)[:] == content)
        self.expect("zstd", content)

    def test_what_does_not_shrink_and_a_users_own_archive_stay_as_they_are(self):
        ours = self.compressed("log", text(99_999))
        files = {"noise": noise(99_999), "tiny": b"a" * 999, "own.zst": (self.backing / "log").read_bytes()}
        for name, content in files.items():
            (self.mnt / name).write_bytes(content)
        run("cp", "-a", self.backing / "log", self.mnt / "copy")
        self.flush()
        self.remount()
        for name, content in [*files.items(), ("copy", files["own.zst"])]:
            self.assertTrue((self.mnt / name).read_bytes() == content, name)
        states, total = self.status()
        self.assertEqual([states[it]["form"] for it in ("log", "noise", "tiny")], ["zstd", "incompressible", "plain"])
        self.assertEqual(total["logical_bytes"], sum(it.stat().st_size for it in self.mnt.iterdir()))
        self.assertEqual(total["stored_bytes"], sum(it.stat().st_size for it in self.backing.iterdir()))
        self.assertEqual(total["compressed_files"][states["log"]["path"]], sum(total["compressed_files"].values()))
        with self.fails_with(errno.EOPNOTSUPP):
            os.removexattr(ours, "user.csd.file")

    def test_a_swap_changes_no_attribute_of_a_file_or_its_folder(self):
        folder = self.mnt / "d"
        folder.mkdir()
        run("setfacl", "-dm", f"u:{BOB}:rwx", folder)
        file = folder / "f"
        file.write_bytes(text(99_999))
        os.chown(file, ALICE, BOB)
        run("setfacl", "--set", "u::rwx,g::rx,o::-,u:7:r", file)
        file.chmod(0o6750)
        os.setxattr(file, "user.colour", b"red")
        os.utime(file, ns=(1 << 62, 123))
        with open(folder / "held", "w"):
            forget()
            before = described(file), described(folder)[5][1:]
            self.flush()
            self.assertTrue(self.is_compressed("d/f"))
            forget()
            self.assertEqual((described(file), described(folder)[5][1:]), before)
        self.remount()
        self.assertEqual(described(file), before[0])
        self.assertEqual([it.inode() for it in os.scandir(folder) if it.name == "f"], [before[0][0]])
        open(file, "r+b").close()
        self.assertFalse(self.is_compressed("d/f"))
        forget()
        self.assertEqual(described(file), before[0])
        file.chmod(0o700)
        self.assertGreater(file.stat().st_ctime_ns, before[0][5][2])

    def test_numbers_stay_distinct_though_the_backing_ones_are_reused(self):
        numbers = {self.compressed(str(n), text(9999)).stat().st_ino for n in range(4)}
        run("umount", self.mnt)
        run("cp", "-a", self.backing / "0", self.backing / "copy")
        self.mount(*self.options)
        self.assertEqual(len({it.stat().st_ino for it in self.mnt.iterdir()} | numbers), 5)

    def test_writes_and_truncation_expand_and_readers_see_them(self):
        content = bytearray(text(300_000))
        file = self.compressed("f", content)
        with open(file, "rb", 0) as reader:
            writer = os.open(file, os.O_WRONLY)
            self.assertTrue(self.is_compressed("f"))
            os.pwrite(writer, b"new", 70_000)
            os.close(writer)
            content[70_000:70_003] = b"new"
            self.assertTrue(reader.read() == content)
        for size in 100_001, 400_000, 0:
            self.flush()
            os.truncate(file, size)
            content = content[:size].ljust(size, b"\0")
            self.expect("f", content)
        self.compressed("f", text(99_999)).write_bytes(b"short")
        self.expect("f", b"short")

    def test_an_append_does_not_expand_until_there_are_many(self):
        for name in "gzip", "zstd":
            self.remount("--format", name, *self.options)
            content = text(200_000)
            file = self.compressed(name, content)
            for more in b"one\n", text(99_999, 1), b"\0" * 9999:
                with open(file, "ab") as log:
                    log.write(more)
                content += more
                self.assertTrue(self.is_compressed(name))
                self.expect(name, content)
        self.remount()
        self.expect("zstd", content)
        with open(file, "ab", 0) as log:
            for _ in range(300):
                log.write(b"x")
        self.assertFalse(self.is_compressed("zstd"))
        self.expect("zstd", content + b"x" * 300)

    def test_links_renames_locks_and_removed_files_outlast_a_swap(self):
        content = text(99_999)
        (self.mnt / "d").mkdir()
        file = self.compressed("d/f", content)
        with open(file, "rb") as locked:
            fcntl.flock(locked, fcntl.LOCK_EX)
            (self.mnt / "d").rename(self.mnt / "e")
            os.link(self.mnt / "e/f", self.mnt / "g")
            with open(self.mnt / "g", "r+b") as other, self.fails_with(errno.EAGAIN):
                other.write(b"LINK")
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        content = b"LINK" + content[4:]
        self.flush()
        self.assertTrue(os.path.samefile(self.backing / "g", self.backing / "e/f"))
        (self.mnt / "g").unlink()
        self.flush()
        self.assertTrue(self.is_compressed("e/f"))
        with open(self.mnt / "e/f", "rb", 0) as reader, open(os.open(self.mnt / "e/f", os.O_WRONLY), "wb", 0) as writer:
            (self.mnt / "e/f").unlink()
            (self.mnt / "e").rmdir()
            writer.write(b"GONE")
            self.assertTrue(reader.read() == b"GONE" + content[4:])
            self.assertEqual(os.fstat(reader.fileno()).st_nlink, 0)
        self.assertEqual(os.listdir(self.backing), [])

    def test_a_mapping_that_outlives_its_descriptor_loses_nothing(self):
        content = text(99_999)
        file, libc = self.compressed("f", content), ctypes.CDLL(None)
        libc.mmap.restype = ctypes.c_void_p
        # Python's own mmap would keep a descriptor.
        with open(file, "r+b") as opened:
            address = libc.mmap(None, 4096, mmap.PROT_WRITE, mmap.MAP_SHARED, opened.fileno(), ctypes.c_long(0))
        self.flush()
        ctypes.memmove(address, b"MAP", 3)
        libc.munmap(ctypes.c_void_p(address), 4096)
        self.flush()
        self.assertTrue(self.is_compressed("f"))
        self.expect("f", b"MAP" + content[3:])

    def test_users_get_the_backing_filesystems_permissions(self):
        self.mnt.chmod(0o2777)
        secret = self.compressed("secret", text(99_999))
        secret.chmod(0o600)
        for name in "appended", "overwritten":
            self.compressed(name, text(99_999)).chmod(0o4777)
        (self.mnt / "plain").touch()
        (self.mnt / "plain").chmod(0o4777)

        def act():
            os.umask(0o027)
            (self.mnt / "own").touch()
            with self.fails_with(errno.EACCES):
                secret.read_bytes()
            for name, mode in ("appended", "ab"), ("overwritten", "r+b"), ("plain", "ab"):
                with open(self.mnt / name, mode) as file:
                    file.write(b"x")

        in_child(act, ALICE)
        own = (self.backing / "own").stat()
        self.assertEqual((own.st_uid, own.st_gid, stat.S_IMODE(own.st_mode)), (ALICE, 0, 0o640))
        for name in "appended", "overwritten", "plain":
            self.assertEqual(stat.S_IMODE((self.backing / name).stat().st_mode), 0o777, name)

    def test_set_id_bits_are_neither_gained_nor_taken_by_a_stranger(self):
        self.mnt.chmod(0o2777)
        (self.mnt / "roots").touch()
        (self.mnt / "roots").chmod(0o4755)

        def act():
            with self.fails_with(errno.EPERM):
                os.chown(self.mnt / "roots", -1, -1)
            os.close(os.open(self.mnt / "own", os.O_CREAT, 0o2644))
            os.setxattr(self.mnt / "own", "system.posix_acl_access", acl(0o755))

        in_child(act, ALICE)
        modes = [stat.S_IMODE((self.backing / name).stat().st_mode) for name in ("roots", "own")]
        self.assertEqual(modes, [0o4755, 0o755])

    def test_a_file_that_was_overwritten_behind_its_label_is_left_alone(self):
        packed = run("csdctl", "compress", "--format=zstd", input=noise(MIB)).stdout
        others = {"plain": text(MIB), "packed": packed}
        for name in others:
            self.compressed(name, text(99_999))
        run("umount", self.mnt)
        for name, content in others.items():
            (self.backing / name).write_bytes(content)
        self.mount()
        wait_until(lambda: all(file["error"] for file in self.status()[0].values()))
        for name, content in others.items():
            with self.fails_with(errno.EIO):
                (self.mnt / name).read_bytes()
            self.assertTrue((self.backing / name).read_bytes() == content)

    def test_appends_that_race_with_truncation_leave_no_zeros(self):
        log = self.mnt / "log"
        with open(log, "a+b", 0) as appender, concurrent.futures.ThreadPoolExecutor() as threads:
            appends = threads.submit(lambda: [appender.write(b"line\n") for _ in range(300)])
            while not appends.done():
                open(log, "wb").close()
                self.assertNotIn(b"\0", (self.backing / "log").read_bytes())

    def test_damage_gives_eio_and_never_wrong_bytes(self):
        content = text(200_000)
        for name in "zstd", "gzip":
            self.remount("--format", name, *self.options)
            file = self.compressed(name, content)
            sound, errors = (self.backing / name).read_bytes(), 0
            places = [*range(0, len(sound), 1021), *range(4096 + 16, 4096 + 24)]
            flipped = [sound[:at] + bytes([sound[at] ^ 4]) + sound[at + 1:] for at in places]
            for damaged in flipped + [sound[:-1], sound[:4096], b""]:
                (self.backing / name).write_bytes(damaged)
                with open(file, "rb", 0) as reader:
                    for offset in range(0, len(content), 65_536):
                        try:
                            self.assertTrue(os.pread(reader.fileno(), 65_536, offset) == content[offset:][:65_536])
                        except OSError as error:
                            self.assertEqual(error.errno, errno.EIO)
                            errors += 1
            self.assertGreater(errors, 9)
            self.assertIn(b"is damaged", os.getxattr(file, "user.csd.error"))
            with self.fails_with(errno.EIO):
                open(file, "r+b")
            file.write_bytes(b"new")
            self.expect(name, b"new")

    def test_one_command_expands_a_backing_folder_and_a_mount_adopts_one(self):
        (self.mnt / "d").mkdir()
        content = text(99_999)
        self.compressed("d/f", content)
        self.assertIn(b"is mounted already", run("csdctl", "mount", "--expand", self.backing, status=1).stderr)
        run("umount", self.mnt)
        run("csdctl", "mount", "--expand", self.backing)
        self.assertTrue((self.backing / "d/f").read_bytes() == content)
        self.assertEqual(os.listxattr(self.backing / "d/f"), [])
        self.mount("--idle", "0")
        wait_until(lambda: self.is_compressed("d/f"))


class WithoutPrograms(Files):
    options = (*Files.options, "--no-programs")
