// SPDX-License-Identifier: MIT OR Apache-2.0
//! Two guests use one emulator, which runs by itself from a configuration file.
//!
//! The test runs three times: on the host, and in each guest. They keep in step by lines of text.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::process::{self, Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{checkout, cmd, counters, sample};
use serde_json::Value;

use crate::registry::tests;
use crate::support::data::{MIB, expect_same};
use crate::support::fabric::nqn;
use crate::support::machine::{is_guest, wait_until};
use crate::support::raw::Node;
use crate::support::scratch::Scratch;
use crate::support::workload::Kind::{Compress, Decompress, Hash};
use crate::support::workload::{Input, SEVERAL_UNITS};

tests! {
    two_guests_share_a_target_and_outlive_its_restart: [HOST],
}

const GUESTS: [&str; 2] = ["left", "right"];

/// A child that is spoken to in lines, and ends with the test.
struct Party {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Party {
    fn start(command: &mut Command) -> Result<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let output = BufReader::new(child.stdout.take().context("no output")?);
        Ok(Self { child, output })
    }

    fn expect(&mut self, start: &str) -> Result<String> {
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        let rest = line.strip_prefix(start);
        let rest = rest.with_context(|| format!("expected '{start}', not '{line}'"))?;
        Ok(rest.trim().into())
    }

    fn release(&mut self) -> Result<()> {
        Ok(writeln!(self.child.stdin.as_mut().context("no input")?)?)
    }
}

impl Drop for Party {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

fn two_guests_share_a_target_and_outlive_its_restart() -> Result<()> {
    if is_guest() {
        return in_a_guest();
    }
    let scratch = Scratch::new()?;
    File::create(scratch.path("image"))?.set_len(16 * MIB as u64)?;
    let [left, right] = GUESTS.map(nqn);
    let settings = format!(
        "csd = transport=tcp,serial=CSD0,images=image\ncontrol = control\n\
         allow = {left}\nallow = {right}\nhost-timeout = 300\n"
    );
    fs::write(scratch.path("target.conf"), settings)?;
    let program = |name| {
        let mut command = Command::new(std::env::current_exe()?.with_file_name(name));
        command.current_dir(scratch.path(""));
        anyhow::Ok(command)
    };
    let start = |address: &str| {
        let mut emulator = program("nvme-csd-emulator")?;
        emulator.args([
            "--config=target.conf",
            "--exit-with-stdin",
            "--listen",
            address,
        ]);
        Party::start(&mut emulator)
    };
    let rigctl = |words: &str| {
        let mut rigctl = program("rigctl")?;
        rigctl
            .args(["--socket", "control"])
            .args(words.split(' '))
            .text()
    };

    // A loopback address of its own, so that nothing takes the port while the target is down.
    let [_, high, middle, low] = process::id().to_be_bytes();
    let mut target = start(&format!("127.{}.{middle}.{low}:0", 64 + high))?;
    let address = target.expect("ready")?;
    let boot = |name| {
        let mut guest = checkout::self_in_guest([
            "--transport=tcp".into(),
            "--cpus=1".into(),
            "--csd-disks=1".into(),
            format!("--target={address}"),
            format!("--host-nqn={}", nqn(name)),
            sample::rig_option()?,
        ])?;
        Party::start(guest.args(["--case", TESTS[0].name()]))
    };
    let mut guests = [boot(GUESTS[0])?, boot(GUESTS[1])?];
    let meet = |guests: &mut [Party], step| {
        let mut guests = guests.iter_mut();
        guests.try_for_each(|guest| guest.expect(step).map(drop))
    };
    meet(&mut guests, "written")?;
    guests.iter_mut().try_for_each(Party::release)?;
    meet(&mut guests, "shared")?;

    for (held, guest) in (1..).zip(&mut guests) {
        rigctl("fault hold --after 3")?;
        guest.release()?;
        wait_until("the job is held up", || {
            let counters: Value = serde_json::from_str(&rigctl("counters")?)?;
            Ok(counters["faults_fired"] == held)
        })?;
    }
    drop(target);
    target = start(&address)?;
    target.expect("ready")?;
    for guest in &mut guests {
        ensure!(guest.child.wait()?.success(), "a guest failed");
    }
    Ok(())
}

/// Tells the host how far this guest is, and waits to be let go on.
fn reach(step: &str) -> Result<()> {
    println!("{step}");
    io::stdin().lines().next().context("the host has gone")??;
    Ok(())
}

fn in_a_guest() -> Result<()> {
    let name = fs::read_to_string("/etc/nvme/hostnqn")?;
    let me = usize::from(name.trim() == nqn(GUESTS[1]));
    let mark = |guest: usize| vec![b'a' + guest as u8; MIB];
    let disk = || {
        File::options()
            .read(true)
            .write(true)
            .open("/dev/disk/CSD0-1")
    };
    let expect_both_marks = || {
        counters::drop_caches()?;
        let mut found = vec![0; 2 * MIB];
        disk()?.read_exact_at(&mut found, 0)?;
        expect_same("the shared blocks", &found, &[mark(0), mark(1)].concat())
    };

    // Each guest's first buffer has the same address.
    let node = Node::open()?;
    let buffer = node.buffer_of(&mark(me))?;
    disk()?.write_all_at(&mark(me), (me * MIB) as u64)?;
    cmd!("sync").succeed()?;
    let input = Input::new(SEVERAL_UNITS + me * 12_345)?;
    reach("written")?;

    for kind in [Compress, Decompress, Hash] {
        let job = input.run(kind, "/mnt/dst", &["--require=device"])?;
        job.expect_done()?;
    }
    expect_same("its buffer", &node.read(buffer, MIB)?, &mark(me))?;
    expect_both_marks()?;
    reach("shared")?;

    // With one lane, the third run is the second unit's, and no other follows while it is held.
    let job = input.run(Compress, "/mnt/dst", &["--require=device", "--depth=1"])?;
    let report = job.expect_done()?;
    ensure!(report.retries > 0, "{report:?}");
    expect_both_marks()
}
