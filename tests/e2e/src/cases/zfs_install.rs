// SPDX-License-Identifier: MIT OR Apache-2.0
//! `nvme-csd-zfs` with Debian's DKMS and its `zfs-dkms`, in a clean system.

use anyhow::Result;
use nvme_csd_harness::checkout;

use crate::registry::tests;
use crate::support::system::{self, System, stock};

tests! {
    dkms_installs_the_patched_zfs_and_then_debians_again: [HOST],
}

/// Each real build takes ten minutes, so DKMS is told to copy the module that the rig built from
/// the same source. `/fail` makes the build of a patched source fail, and `/kill` ends the
/// command in the middle of any build.
const SCRIPT: &str = r#"
    dpkg-deb -x /srv/zfs-dkms.deb /tmp/package
    cp -a /tmp/package/usr/src/zfs-* /usr/src/
    tree=$(echo /usr/src/zfs-*)
    cat >/usr/local/bin/build-zfs <<'END'
#!/bin/sh -e
built=/opt
if [ -e /kill ]; then kill -KILL 0; fi
if grep -q zfs_csd.o module/Kbuild.in; then
    test ! -e /fail
    built=/home
fi
cp $built/*.ko module/
END
    chmod +x /usr/local/bin/build-zfs
    printf '%s\n' PRE_BUILD= POST_BUILD= 'MAKE[0]=build-zfs' >/etc/dkms/zfs.conf
    has_patch() { modinfo -k "$release" -p zfs >/tmp/parameters && grep -c ^zfs_csd_disable: /tmp/parameters; }
    is_debians() { diff -r /tmp/package$tree $tree && test "$(has_patch)" = 0; }
    is_installed() { dkms status zfs | grep -x "zfs/.*, $release, x86_64: installed"; }

    /mnt/tools/packaging/install /nonexistent openzfs
    PATH=/usr/local/sbin:$PATH
    nvme-csd-zfs install 2>&1 | grep 'DKMS has no ZFS'
    dkms install "zfs/${tree##*-}" -k "$release"
    is_debians

    touch /fail
    if nvme-csd-zfs install 2>/tmp/said; then exit 1; fi
    grep 'ZFS is as it was' /tmp/said
    is_debians
    is_installed
    rm /fail

    nvme-csd-zfs install
    test "$(has_patch)" = 1
    is_installed
    install -D /media/drivers/nvme-csd/nvme_csd.ko "/lib/modules/$release/updates/nvme_csd.ko"
    depmod "$release"
    modprobe -S "$release" --show-depends zfs | grep nvme_csd.ko

    touch /kill
    if setsid --wait nvme-csd-zfs remove; then exit 1; fi
    test "$(has_patch)" = 1
    rm /kill
    nvme-csd-zfs remove
    is_debians
    is_installed"#;

fn dkms_installs_the_patched_zfs_and_then_debians_again() -> Result<()> {
    let folders = [
        (checkout::path(""), "/mnt"),
        (checkout::path("target/module/stock"), "/media"),
        (system::zfs("packages")?, "/srv"),
        (system::zfs("stock")?, "/opt"),
        (system::zfs("patched")?, "/home"),
    ];
    let folders = folders
        .each_ref()
        .map(|(folder, place)| (&**folder, *place));
    let script = format!("release={}\n{SCRIPT}", stock("release")?);
    System::new()?.run("enter", &folders, &script).map(drop)
}
