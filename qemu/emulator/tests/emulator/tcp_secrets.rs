// SPDX-License-Identifier: MIT OR Apache-2.0

//! The binary's file of secrets, and its warnings.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use tempfile::TempDir;

use crate::process::emulator;
use crate::tcp_auth_host::{CONTROLLER_SECRET, Claimant, DISCOVERY, HOST_SECRET, MUTUAL, ONE_WAY};
use crate::tcp_host::{DEVICE, Line, PLAIN, connect, connect_data};
use crate::tcp_process::start;

const CSD: &str = "--csd transport=tcp,serial=TEST";

fn folder_with(secrets: impl AsRef<[u8]>, mode: u32) -> TempDir {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("keys");
    fs::write(&path, secrets).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    folder
}

/// The exit status and the standard error of a run whose input ends at once.
fn run(folder: &TempDir, arguments: &str) -> (Option<i32>, String) {
    let output = emulator(folder, &format!("{CSD} {arguments}")).output();
    let output = output.unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    (output.status.code(), message)
}

#[test]
fn a_file_works_as_an_editor_saves_it() {
    let text = format!(
        "\u{feff}# hosts\r\n\r\n  {MUTUAL}\t{HOST_SECRET}  {CONTROLLER_SECRET} # both\r\n \r\n\
         {ONE_WAY} {HOST_SECRET}\r\n"
    );
    let folder = folder_with([text.as_bytes(), b"# Latin-1: \xe9"].concat(), 0o600);
    fs::write(folder.path().join("file"), "\u{feff}secrets = keys\r\n").unwrap();
    let arguments = format!("{CSD} --config file --listen 127.0.0.1:0 --allow {MUTUAL}");
    let (mut child, address) = start(&folder, &arguments);
    for host in [MUTUAL, ONE_WAY] {
        let admin = Claimant::at(address, host, DEVICE, (0, 0xffff));
        admin.authenticated();
    }
    child.wait().unwrap();
}

#[test]
fn open_discovery_opens_nothing_else() {
    let folder = folder_with(format!("{ONE_WAY} {HOST_SECRET}"), 0o600);
    for (option, demand) in [("", 0b10), (" --discovery open", 0)] {
        let arguments = format!("{CSD} --secrets keys --listen 127.0.0.1:0{option}");
        let (mut child, address) = start(&folder, &arguments);
        let demanded = |host, subsystem| {
            let data = connect_data(host, subsystem, 0xffff);
            let reply = Line::greeted(address, PLAIN).call(connect(0), &data);
            reply.map(|result| result >> 16)
        };
        assert_eq!(demanded(ONE_WAY, DISCOVERY), Ok(demand));
        assert_eq!(demanded(ONE_WAY, DEVICE), Ok(0b10));
        assert_eq!(demanded("nqn.stranger", DISCOVERY), Err(0x184));
        child.wait().unwrap();
    }
}

#[test]
fn a_wrong_file_is_refused_with_its_line_and_without_its_secrets() {
    let expect = |text: &[u8], arguments: &str, cause: &str| {
        let (status, message) = run(&folder_with(text, 0o600), arguments);
        assert!(status == Some(2) && message.contains(cause), "{message}");
        assert!(!message.contains(&HOST_SECRET[20..30]), "{message}");
    };
    let changed = |from, to| format!("nqn.a {}", HOST_SECRET.replace(from, to));
    let key = HOST_SECRET;
    for (line, cause) in [
        (key.into(), "expected HOST-NQN HOST-SECRET"),
        ("nqn.a".into(), "expected HOST-NQN HOST-SECRET"),
        (format!("nqn.a {key} {key} {key}"), "expected HOST-NQN"),
        (format!("{key} nqn.a"), "the line must start with the NQN"),
        (format!("nqn.a{key} {key}"), "the line must start with"),
        (format!("nqn.first {key}"), "an earlier line has the same"),
        (changed("-1", "-2"), "the host's secret: expected DHHC-1:"),
        (changed("R:", "R"), "the host's secret: expected DHHC-1:"),
        (changed(":00:", ":04:"), "the host's secret: its hash is"),
        (changed("+", "é"), "the host's secret: its base64 is"),
        (changed("AAEC", ""), "the host's secret: it does not have"),
        (changed("AAEC", "AAED"), "the host's secret: its CRC is"),
        (format!("nqn.a {key} x{key}"), "the controller's secret: "),
    ] {
        let text = format!("nqn.first {key}\n\n{line}\n");
        expect(
            text.as_bytes(),
            "--secrets keys",
            &format!("keys:3: {cause}"),
        );
    }
    expect(
        b"# none\n",
        "--secrets keys",
        "keys: the file has no secret",
    );
    expect(
        b"\xff\xfen\0",
        "--secrets keys",
        "keys:1: the file is in UTF-16",
    );
    expect(b"", "--secrets absent", "cannot read absent");
    expect(b"", &format!("--secrets {key}"), "the name of a file");
    let misplaced = format!("nqn.a {key}=");
    expect(
        misplaced.as_bytes(),
        "--config keys",
        "keys:1: a secret belongs",
    );
}

#[test]
fn it_warns_of_a_host_without_a_secret_beyond_loopback() {
    // The warning comes before the emulator listens. With the port taken, it never does.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let everywhere = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    let warnings = |mode, listen: &str, options: &str| {
        let folder = folder_with(format!("nqn.a {HOST_SECRET}"), mode);
        let (status, message) = run(&folder, &format!("--listen {listen} {options}"));
        assert_eq!(status, Some((listen == everywhere).into()), "{message}");
        let lines = message.lines().filter(|line| line.contains("warning: "));
        lines.collect::<Vec<_>>().join("\n")
    };
    let exposed = format!("{everywhere}, beyond loopback, without a secret for nqn.b:");
    assert!(warnings(0o640, &everywhere, "--allow nqn.b").contains(&exposed));
    let mixed = "--secrets keys --allow nqn.a --allow nqn.b";
    let found = warnings(0o640, &everywhere, mixed);
    assert!(found.contains(&exposed) && !found.contains("nqn.a"));
    assert_eq!(warnings(0o640, &everywhere, "--secrets keys"), "");

    let local = "127.0.0.1:0";
    assert_eq!(warnings(0o640, local, "--allow nqn.b"), "");
    assert!(warnings(0o640, local, mixed).contains("without a secret for nqn.b"));
    assert!(warnings(0o644, local, "--secrets keys").contains("keys is open to every user"));
}
