// SPDX-License-Identifier: MIT OR Apache-2.0

//! The binary as a daemon: its configuration file, and its address.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::{Child, Stdio};

use tempfile::TempDir;

use crate::process::emulator;
use crate::tcp_host::{HOSTS, PLAIN, TcpHost};
use crate::wire::{BLOCK, identify};

const EXAMPLE: &str = include_str!("../../../../tools/packaging/emulator.conf");

pub fn start(folder: &TempDir, arguments: &str) -> (Child, SocketAddr) {
    let mut command = emulator(folder, arguments);
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = piped.spawn().unwrap();
    let output = BufReader::new(child.stdout.take().unwrap());
    let line = output.lines().next().unwrap().unwrap();
    (child, line.strip_prefix("ready ").unwrap().parse().unwrap())
}

#[test]
fn the_example_file_serves_a_host_once_it_is_filled_in_and_again_after_a_kill() {
    let folder = TempDir::new().unwrap();
    let own = format!(
        "csd = transport=tcp,serial=TEST\nallow = {}\ncontrol = control\n",
        HOSTS[0]
    );
    fs::write(folder.path().join("file"), [EXAMPLE, &own].concat()).unwrap();
    for _ in 0..2 {
        let (mut child, address) = start(&folder, "--config file --listen 127.0.0.1:0");
        TcpHost::new(address, HOSTS[0], PLAIN).expect_working();
        child.kill().and_then(|()| child.wait()).unwrap();
    }
}

#[test]
fn an_ssd_on_the_network_has_a_cache_to_flush_and_the_uuid_of_its_image() {
    let folder = TempDir::new().unwrap();
    let uuids = ["a", "b", "a"].map(|image| {
        fs::write(folder.path().join(image), [0; 512]).unwrap();
        let device = format!("--ssd transport=tcp,serial=TEST,image={image}");
        let arguments = format!("{device} --listen 127.0.0.1:0 --allow {}", HOSTS[0]);
        let (mut child, address) = start(&folder, &arguments);
        let admin = TcpHost::new(address, HOSTS[0], PLAIN).admin;
        assert_eq!(admin.fetch(identify(1, 0, 0), 4096)[525] & 1, 1);
        let descriptors = admin.fetch(identify(3, 0, BLOCK), 4096);
        child.wait().unwrap();
        descriptors
    });
    assert!(uuids[0] != uuids[1] && uuids[0] == uuids[2]);
}

#[test]
fn it_listens_on_loopback_unless_told_otherwise() {
    let help = emulator(&TempDir::new().unwrap(), "--help").output();
    let help = String::from_utf8(help.unwrap().stdout).unwrap();
    assert!(help.contains("[default: 127.0.0.1:4420]"), "{help}");
    assert!(!EXAMPLE.lines().any(|line| line.starts_with("listen")));
}

#[test]
fn a_wrong_file_is_refused_with_its_line() {
    let folder = TempDir::new().unwrap();
    for (text, cause) in [
        (EXAMPLE, "nothing to emulate"),
        ("csd = transport=tcp,serial=A", "no host could connect"),
        ("\n# a comment\nallow", "file:3: expected NAME = VALUE"),
        ("colour = red", "file:1: unexpected argument '--colour'"),
        ("allow = everybody", "an NQN starts with"),
        ("listen = everywhere", "file:1: invalid value 'everywhere'"),
        ("max-hosts = 0", "file:1: invalid value '0'"),
        ("csd = transport=tcp", "needs a serial"),
        ("csd = transport=tcp,socket=a", "takes no socket"),
        ("config = file", "file:1: one file cannot name another"),
    ] {
        fs::write(folder.path().join("file"), text).unwrap();
        let output = emulator(&folder, "--config file").output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.contains(cause), "{text}: {message}");
        assert_eq!(output.status.code(), Some(2), "{text}");
    }
    let output = emulator(&folder, "--config absent").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("cannot read absent"));
}
