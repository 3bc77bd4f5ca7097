// SPDX-License-Identifier: MIT OR Apache-2.0
//! Who may open the node, and what it offers them.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use nix::errno::Errno;
use nix::libc;
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use nvme_csd_sys::bindings as sys;

use crate::registry::tests;
use crate::support::machine::{self, Controller};
use crate::support::raw::{Node, Op, part};
use crate::support::user::{self, ALICE, as_user};

tests! {
    without_the_udev_rule_only_root_may_open_the_node: [STANDARD],
    the_node_takes_no_nvme_command: [STANDARD],
    a_node_opened_for_reading_can_only_describe: [STANDARD],
}

fn without_the_udev_rule_only_root_may_open_the_node() -> Result<()> {
    machine::unload_module()?;
    machine::load_module()?;
    let path = Controller::csd()?.csd_node();
    let node = fs::metadata(&path)?;
    assert_eq!(
        (node.uid(), node.gid(), node.mode() & 0o7777),
        (0, 0, 0o600)
    );
    let open = || as_user(ALICE, || Ok(File::open(&path).err().map(|e| e.kind())));
    assert_eq!(open()?, Some(io::ErrorKind::PermissionDenied));
    let _admitted = user::admit()?;
    assert_eq!(open()?, None);
    Ok(())
}

fn the_node_takes_no_nvme_command() -> Result<()> {
    let (controller, node) = (Controller::csd()?, Node::open()?);
    cmd!("nvme", "id-ctrl", controller.nvme_node()).succeed()?;
    let identify = cmd!("nvme", "id-ctrl", controller.csd_node()).attempt()?;
    assert!(!identify.status.success());

    // All of linux/nvme_ioctl.h, which shares the letter N.
    let resets_and_rescan = [0x4e44, 0x4e45, 0x4e46];
    let commands = [0xc048_4e41, 0x4030_4e42, 0xc048_4e43];
    let wide_commands = [0xc050_4e47, 0xc050_4e48, 0xc050_4e49];
    let all = [resets_and_rescan, commands, wide_commands].concat();
    for request in all.into_iter().chain([0x4e40]) {
        let mut argument = [0_u8; 80];
        // SAFETY: The argument is as long as any of these requests says, and holds no address.
        let called = unsafe { libc::ioctl(node.as_fd().as_raw_fd(), request, &mut argument) };
        assert_eq!(Errno::result(called), Err(Errno::ENOTTY), "{request:#x}");
    }
    let mut options = File::options();
    let mut file = options.read(true).write(true).open(controller.csd_node())?;
    assert!(file.read(&mut [0; 512]).is_err() && file.write(&[0; 512]).is_err());
    Ok(())
}

fn a_node_opened_for_reading_can_only_describe() -> Result<()> {
    let node = Node::from(File::open(Controller::csd()?.csd_node())?);
    assert!(node.info()?.memory_bytes > 0);
    let mut programs = sys::nvme_csd_programs::default();
    node.call(nvme_csd_sys::ioctl::programs, &mut programs)?;
    assert!(programs.count > 0);

    assert_eq!(node.alloc(4), Err(Errno::EBADF));
    let added = node.add_file(File::create_new("/tmp/file")?);
    assert_eq!(added.err(), Some(Errno::EBADF));
    let submitted = node.submit(&[Op::fill(part(1, 0, 4))]);
    assert_eq!(submitted.map_err(|(error, _)| error), Err(Errno::EBADF));
    Ok(())
}
