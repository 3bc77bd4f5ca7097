// SPDX-License-Identifier: MIT OR Apache-2.0
//! The emulator installs as a service.

use std::os::unix::fs::symlink;
use std::{env, fs};

use anyhow::Result;
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{checkout, cmd};

use crate::registry::tests;
use crate::support::scratch::Scratch;

tests! {
    systemd_accepts_the_unit_and_the_configuration_outlives_an_upgrade: [HOST],
}

fn systemd_accepts_the_unit_and_the_configuration_outlives_an_upgrade() -> Result<()> {
    let scratch = Scratch::new()?;
    let make = |target| {
        let mut make = cmd!("make", "-sC", checkout::path(""), target);
        let places = [("BUILD", "build"), ("DESTDIR", "stage"), ("PREFIX", "opt")];
        make.args(places.map(|(name, path)| scratch.variable(name, path)));
        make
    };
    let early = stderr(&make("install-emulator").attempt()?);
    assert!(early.contains("Run make emulator first"), "{early}");

    let built = env::current_exe()?.with_file_name("nvme-csd-emulator");
    fs::create_dir_all(scratch.path("build/emulator"))?;
    symlink(built, scratch.path("build/emulator/nvme-csd-emulator"))?;
    make("install-emulator").succeed()?;
    // systemd looks for the program where it would be without DESTDIR.
    let prefix = scratch.path("opt");
    let staged = scratch.path("stage").join(prefix.strip_prefix("/")?);
    symlink(staged, &prefix)?;
    let unit = scratch.path("stage/etc/systemd/system/nvme-csd-emulator.service");
    let mut verify = checkout::native("systemd-analyze");
    assert_eq!(verify.arg("verify").arg(unit).text()?, "");

    let configuration = scratch.path("stage/etc/nvme-csd/emulator.conf");
    fs::write(&configuration, "mine")?;
    make("install-emulator").succeed()?;
    make("uninstall").succeed()?;
    let left = cmd!("find", scratch.path("stage"), "-type", "f").text()?;
    assert_eq!(left.trim(), configuration.to_string_lossy());
    assert_eq!(fs::read_to_string(configuration)?, "mine");
    Ok(())
}
