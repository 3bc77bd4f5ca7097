// SPDX-License-Identifier: MIT OR Apache-2.0
//! Sources whose size says nothing: named pipes, devices, and the files of /proc and /sys.

use crate::support::Folder;

#[test]
fn every_job_reads_generated_files_and_devices_to_their_ends() {
    Folder::new().shell(
        r#"exec 2>notes
        for f in /proc/version /proc/filesystems /sys/devices/system/cpu/online /dev/null; do
            cat $f >plain
            "$CSDCTL" compress -c $f | gzip -dc | cmp - plain
            "$CSDCTL" copy -f $f copy; cmp copy plain
            test "$("$CSDCTL" hash $f)" = "$(sha256sum $f)"
            "$CSDCTL" run filter $f e | cmp - <(grep e plain)
        done"#,
    );
}

#[test]
fn a_named_pipe_is_read_whenever_its_writer_comes() {
    Folder::new().shell(
        r#"exec 2>notes; mkfifo pipe; seq 99999 >plain; gzip -k plain
        { sleep 0.1; cat plain >pipe; } & "$CSDCTL" compress pipe late.gz; zcmp late.gz plain
        echo early >pipe & sleep 0.1; "$CSDCTL" copy pipe early; test "$(cat early)" = early
        "$CSDCTL" decompress <(cat plain.gz) substituted; cmp substituted plain
        cat plain.gz | "$CSDCTL" test /dev/stdin
        # Its writer has left, so opening it again would wait for ever.
        echo gone >pipe & { wait; timeout 20 "$CSDCTL" copy /dev/stdin gone; } <pipe
        test "$(cat gone)" = gone"#,
    );
}
