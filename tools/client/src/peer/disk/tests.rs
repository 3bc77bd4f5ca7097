// SPDX-License-Identifier: MIT OR Apache-2.0
//! Stacks of drives, in a mock of sysfs.

use std::fs;
use std::os::unix::fs::symlink;

use super::{Disk, Staging};
use crate::io::Scratch;

/// A RAID 0 of a partition and of a multipath head with one path. Its own partition is `md/p1`.
const FILES: &[(&str, &str)] = &[
    ("a/transport", "pcie"),
    ("a/n1/queue/stable_writes", "0"),
    ("a/n1/queue/nomerges", "2"),
    ("a/n1/p1/start", "2048"),
    ("b/transport", "pcie"),
    ("b/c1n1/queue/stable_writes", "0"),
    ("b/c1n1/queue/nomerges", "2"),
    ("b/device/iommu_group/type", "DMA-FQ"),
    ("head/queue/stable_writes", "0"),
    ("md/md/level", "raid0"),
    ("md/md/chunk_size", "65536"),
    ("md/md/rd0/size", "1024"),
    ("md/md/rd1/size", "1030"),
    ("md/p1/start", "63"),
];
const LINKS: &[(&str, &str)] = &[
    ("head/multipath/c1n1", "b/c1n1"),
    ("md/slaves/p1", "a/n1/p1"),
    ("md/slaves/head", "head"),
];

fn examine(files: &[(&str, &str)], links: &[(&str, &str)]) -> Result<Disk, Staging> {
    let root = Scratch::new();
    let place = |name| {
        let path = root.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    };
    for (name, value) in FILES.iter().chain(files) {
        fs::write(place(name), value).unwrap();
    }
    for (name, target) in LINKS.iter().chain(links) {
        symlink(root.path(target), place(name)).unwrap();
    }
    Disk::at(&root.path("md/p1"))
}

#[test]
fn an_array_leads_to_the_controller_of_each_member() {
    let disk = examine(&[], &[]).unwrap();
    assert_eq!((disk.start, disk.chunk_bytes), (63 * 512, Some(65536)));
    let names = disk.members.iter().map(|it| it.controller.0.file_name());
    assert_eq!(names.flatten().collect::<Vec<_>>(), ["b", "a"]);
}

#[test]
fn a_stack_that_cannot_be_proven_safe_is_refused() {
    for (file, why) in [
        (("md/md/level", "raid1"), Staging::Drive),
        (("md/md/rd1/size", "2048"), Staging::Drive),
        (("b/transport", "tcp"), Staging::Drive),
        (("a/n1/integrity/format", "T10-DIF"), Staging::Integrity),
        (("b/c1n1/queue/nomerges", "1"), Staging::Merging),
    ] {
        assert_eq!(examine(&[file], &[]), Err(why), "{file:?}");
    }
    let second_path = ("head/multipath/n1", "a/n1");
    assert_eq!(examine(&[], &[second_path]), Err(Staging::Drive));
}
