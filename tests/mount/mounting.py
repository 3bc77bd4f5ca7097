# SPDX-License-Identifier: MIT OR Apache-2.0
"""The ways to mount, and to be refused."""

import errno
import os
import pwd
import shutil
import subprocess

from support import Mounted, acl, in_child, run, text, wait_until


class Ways(Mounted):
    options = None

    def test_from_fstab(self):
        fstab = self.top / "fstab"
        fstab.write_text(f"{self.backing} {self.mnt} fuse.csdctl format=gzip,level=1,noexec,nofail 0 0\n")
        # mount(8) gives its helpers a standard PATH.
        if not os.path.exists("/usr/local/bin/csdctl"):
            os.symlink(shutil.which("csdctl"), "/usr/local/bin/csdctl")
            self.addCleanup(os.remove, "/usr/local/bin/csdctl")
        run("mount", "--fstab", fstab, self.mnt)
        self.compressed("f", text(99_999))
        self.assertEqual(self.status()[0]["f"]["form"], "gzip")
        self.assertTrue(os.statvfs(self.mnt).f_flag & os.ST_NOEXEC)
        run("umount", self.mnt)
        self.mount("-o", "ro")
        self.expect("f", text(99_999))
        with self.fails_with(errno.EROFS):
            (self.mnt / "g").touch()

    def test_in_the_foreground_and_over_the_backing_folder(self):
        (self.mnt / "f").write_bytes(text(99_999))
        for end in lambda daemon: run("umount", self.mnt), subprocess.Popen.terminate:
            with subprocess.Popen(["csdctl", "mount", "--foreground", self.mnt, self.mnt]) as daemon:
                wait_until(self.mnt.is_mount)
                self.flush()
                self.assertTrue((self.mnt / "f").read_bytes() == text(99_999))
                end(daemon)
            self.assertLess((self.mnt / "f").stat().st_size, 50_000)

    def test_without_root(self):
        # fusermount3 takes only a user who has a name.
        nobody = pwd.getpwnam("nobody").pw_uid
        for folder in self.backing, self.mnt:
            os.chown(folder, nobody, nobody)
        self.addCleanup(os.chmod, "/dev/fuse", os.stat("/dev/fuse").st_mode)
        os.chmod("/dev/fuse", 0o666)

        def act():
            self.mount()
            content = text(99_999)
            with open(os.open(self.mnt / "f", os.O_CREAT | os.O_WRONLY, 0o444), "wb") as file:
                file.write(content)
            self.flush()
            self.assertTrue(self.is_compressed("f"))
            self.expect("f", content)
            (self.mnt / "f").chmod(0o200)
            with open(self.mnt / "f", "ab") as file:
                file.write(b"more")
            (self.mnt / "f").chmod(0o600)
            self.expect("f", content + b"more")

            os.setxattr(self.compressed("acl", content), "system.posix_acl_access", acl(0o000))
            self.compressed("behind", content)
            run("fusermount3", "-u", self.mnt)
            (self.backing / "behind").chmod(0o200)
            self.mount()
            with self.fails_with(errno.EIO):
                open(self.mnt / "behind", "ab")
            for name in "acl", "behind":
                (self.mnt / name).chmod(0o600)
                self.expect(name, content)
            run("fusermount3", "-u", self.mnt)

        in_child(act, nobody)

    def test_refusals_name_the_cause(self):
        (self.backing / "inner").mkdir()
        ramfs = self.top / "ramfs"
        ramfs.mkdir()
        run("mount", "-t", "ramfs", "none", ramfs)
        self.addCleanup(run, "umount", ramfs)
        for words, status, cause in [
            ((self.top / "absent", self.mnt), 1, b"absent: No such file"),
            ((self.backing, self.backing / "inner"), 1, b"inside the backing folder"),
            ((ramfs, self.mnt), 1, b"cannot set an extended attribute"),
            (("--flush", self.mnt), 1, b"is not in a mount"),
            (("--status", self.mnt), 1, b"is not in a mount"),
            (("-l", "20", self.backing, self.mnt), 2, b"no level 20"),
            (("-o", "nope", self.backing, self.mnt), 2, b"no mount option nope"),
            (("--idle=-1", self.backing, self.mnt), 2, b"number of seconds"),
        ]:
            self.assertIn(cause, run("csdctl", "mount", *words, status=status).stderr)
        self.assertFalse(self.mnt.is_mount())
