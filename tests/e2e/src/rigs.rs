// SPDX-License-Identifier: MIT OR Apache-2.0
//! The configurations that tests run in. Each costs one boot.

#[derive(PartialEq)]
pub struct Rig {
    pub name: &'static str,
    pub kernel: &'static str,
    /// Options for `qemu/run`.
    pub options: &'static [&'static str],
}

/// No guest: these tests run on the host, and start guests of their own.
pub const HOST: Rig = stock("host", &[]);

/// The default rig, with three more SSDs.
pub const STANDARD: Rig = stock(
    "standard",
    &[
        "--disk=ext4-4k,fs=ext4,block=4096",
        "--disk=xfs-4k,fs=xfs,block=4096",
        "--disk=small,size=16M",
    ],
);

/// The same on the debug kernel, which is several times slower.
pub const DEBUG: Rig = Rig {
    name: "debug",
    kernel: "debug",
    ..STANDARD
};

/// The debug kernel with its leak detector, which makes it slower still.
pub const LEAKS: Rig = Rig {
    name: "leaks",
    kernel: "debug",
    options: &["--kernel-arg=kmemleak=on"],
};

/// QEMU's own SSDs, which share no code with the emulator, and two computational devices.
pub const QEMU_SSD: Rig = stock(
    "qemu-ssd",
    &["--ssd=qemu", "--disk=dst,block=4096", "--devices=2"],
);

/// A device that is as awkward as the standard allows.
pub const ODD_LIMITS: Rig = stock(
    "odd-limits",
    &[
        "--csd=mdts=128K,sgl=off,mrsg=12,maxact=1,maxmemr=16,cmb=2M,maxpb=1,lpg=12",
        "--csd-disks=3",
        "--csd-disk-size=32M",
        "--csd=block=4096,unreachable=5",
    ],
);

pub const SMALL_MEMORY: Rig = stock("small-memory", &["--csd=memory=1M"]);

/// A device whose memory namespace is shared, so that the module binds it only when it is given a
/// part. It has the longest Program List, and lacks Memory Fill and NVM Copy.
pub const SHARED_MEMORY: Rig = stock(
    "shared-memory",
    &[
        "--csd=shared-memory=on,memory=4M,programs=65536,fixed-indexes=3,maxact=2",
        "--csd=fill=off,nvm-copy=off",
        "--csd-disks=1",
        "--csd-disk-size=16M",
        "--no-module",
    ],
);

pub const NO_CMB: Rig = stock("no-cmb", &["--csd=cmb=0"]);

/// A device with no CMB, and two drives that have one: `lender` under the switch, and `far` beyond
/// a host bridge that Linux does not route through. The drive `head` has a multipath head.
pub const LENDER: Rig = stock(
    "lender",
    &[
        "--csd=cmb=0",
        "--disk=lender,fs=none,size=16M,cmb=16M",
        "--disk=head,fs=none,size=16M,multipath=on",
        "--qemu-arg=-cpu",
        "--qemu-arg=Haswell,vendor=GenuineIntel,check=off",
        "--qemu-arg=-blockdev",
        "--qemu-arg=null-co,node-name=far,size=1048576,read-zeroes=on",
        "--qemu-arg=-device",
        "--qemu-arg=nvme,bus=pcie.0,drive=far,serial=far,cmb_size_mb=16",
    ],
);

pub const NO_ROUTE: Rig = stock("no-route", &["--topology=no-route"]);

/// A server as it ships: a translating IOMMU and multipath heads. `m0` and `m1` are for arrays,
/// `split` has a path with no route, and `old` has no Compare.
pub const SERVER: Rig = stock(
    "server",
    &[
        "--iommu",
        "--disk=src,multipath=on",
        "--disk=dst,paths=2",
        "--disk=m0,fs=none,size=256M,multipath=on",
        "--disk=m1,fs=none,size=256M,multipath=on",
        "--disk=split,fs=none,size=16M,paths=2,route=first",
        "--disk=old,size=16M,compare=off",
    ],
);

/// The same IOMMU, with peers that meet only at the host bridge.
pub const IOMMU_BRIDGE: Rig = stock(
    "iommu-bridge",
    &[
        "--iommu",
        "--topology=host-bridge",
        "--disk=src,multipath=on",
        "--disk=m0,fs=none,size=256M,multipath=on",
        "--disk=m1,fs=none,size=256M,multipath=on",
    ],
);

/// Linux sees a route from the SSDs to the CMB, and the IOMMU silently drops all that takes it.
pub const FALSE_ROUTE: Rig = stock("false-route", &["--iommu", "--ssd=qemu"]);

/// Two computational devices, of which CSD0 is further from the SSDs. An open node gets 6 MiB of
/// either, which is too little for a member of 4 MiB that did not shrink. The guest can suspend.
pub const CASCADE: Rig = stock(
    "cascade",
    &[
        "--topology=cascade",
        "--devices=2",
        "--csd=memory=12M",
        "--suspend",
    ],
);

/// Six more SSDs, for one test that removes some of them, and a blank one.
pub const SIX_SSDS: Rig = stock(
    "six-ssds",
    &[
        "--disk=d0,size=1G",
        "--disk=d1,size=1G",
        "--disk=d2,size=1G,block=4096",
        "--disk=d3,size=1G,fs=xfs",
        "--disk=d4,size=1G,fs=xfs",
        "--disk=d5,size=1G,fs=xfs,block=4096",
        "--disk=blank,size=2G,fs=none",
    ],
);

/// Three of QEMU's zoned namespaces. The zones of `gaps` hold less than their size, which is not a
/// whole chunk, and those of `flat` hold all of it. `few` is for zonefs, and limits its active zones.
pub const ZONED: Rig = stock(
    "zoned",
    &[
        "--csd=mdts=1M",
        "--disk=gaps,zoned=on,size=32M,zone-size=4M,zone-capacity=3M,max-open=1,block=4096",
        "--disk=flat,zoned=on,size=16M,zone-size=2M",
        "--disk=few,zoned=on,size=64M,zone-size=8M,zone-capacity=7M,max-open=2,max-active=2",
    ],
);

/// The device is across the network, and has three block namespaces.
pub const TCP: Rig = stock(
    "tcp",
    &[
        "--transport=tcp",
        "--csd-disks=3",
        "--csd-disk-size=32M",
        "--csd=unreachable=5",
    ],
);

/// CSD0 is on PCIe, and CSD1 is across the network.
pub const NEAR_AND_FAR: Rig = stock("near-and-far", &["--tcp-devices=1"]);

/// A device with few features and none of our programs.
pub const PLAIN: Rig = stock("plain", &["--csd=profile=plain"]);

/// The module is in /rig/modules, and is not loaded when a test starts.
pub const NO_MODULE: Rig = stock("no-module", &["--no-module"]);

/// Debian 13's own kernel, which has no module and no peer-to-peer DMA.
pub const LTS: Rig = Rig {
    name: "lts",
    kernel: "lts",
    options: &[],
};

/// The patched ZFS, and blank disks for its pools.
pub const ZFS: Rig = stock(
    "zfs",
    &[
        "--zfs",
        "--disk=z0,fs=none,size=512M",
        "--disk=z1,fs=none,size=512M",
        "--disk=z2,fs=none,size=512M",
        "--disk=z3,fs=none,size=512M",
        "--disk=z4,fs=none,size=512M",
        "--disk=z5,fs=none,size=512M",
        "--disk=z6,fs=none,size=512M",
        "--disk=z7,fs=none,size=512M",
        "--disk=z8,fs=none,size=512M",
    ],
);

pub const ZFS_512_MIB: Rig = stock(
    "zfs-512-mib",
    &[
        "--zfs",
        "--memory=512M",
        "--disk=z0,fs=none,size=512M",
        "--disk=z1,fs=none,size=512M",
        "--disk=z2,fs=none,size=512M",
        "--disk=z3,fs=none,size=512M",
    ],
);

const fn stock(name: &'static str, options: &'static [&'static str]) -> Rig {
    Rig {
        name,
        kernel: "stock",
        options,
    }
}
