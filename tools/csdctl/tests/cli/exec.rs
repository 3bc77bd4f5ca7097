// SPDX-License-Identifier: MIT OR Apache-2.0
//! The commands that need a device, on a host that has none.

use crate::support::{Folder, stderr};

#[test]
fn exec_and_selftest_never_fall_back_to_the_cpu() {
    let folder = Folder::new();
    folder.write("in", "123456789");
    for (words, says) in [
        (
            "exec --id crc32 --in in --out out:4",
            "only a device can run it",
        ),
        (
            "exec --index 0 --in in --data missing",
            "missing: cannot read",
        ),
        ("exec --index 0 --in in --out out:4G", "out: is longer than"),
        (
            "exec --index 0 --data in --out in:4 --force",
            "in: already exists as a source",
        ),
        ("selftest", "no NVMe controller"),
    ] {
        let output = folder.csdctl(words);
        assert_eq!(output.status.code(), Some(1), "{words}");
        assert!(stderr(&output).contains(says), "{}", stderr(&output));
        assert!(output.stdout.is_empty());
    }
    assert_eq!(folder.names(), [folder.path("in")]);
}

#[test]
fn wrong_usage_names_the_flag() {
    let folder = Folder::new();
    for (words, says) in [
        ("exec --in a", "--index"),
        ("exec --id 1 --index 1", "cannot be used with"),
        ("exec --index 65536", "16 bits"),
        ("exec --index 0 --cparam1 0x10000000000000000", "64 bits"),
        ("exec --index 0 --out a", "FILE:SIZE"),
        ("exec --index 0 --out :4", "FILE:SIZE"),
        ("exec --index 0 --out a:99999999999G", "FILE:SIZE"),
        ("exec --index 0 --trim", "--out"),
        ("exec --load a", "--type"),
        ("selftest nvme99", "nvme99"),
    ] {
        let output = folder.csdctl(words);
        assert_eq!(output.status.code(), Some(2), "{words}");
        assert!(stderr(&output).contains(says), "{}", stderr(&output));
    }
}
