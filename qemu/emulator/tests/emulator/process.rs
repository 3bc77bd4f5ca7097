// SPDX-License-Identifier: MIT OR Apache-2.0

//! The binary: its options, its sockets and its end.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use nvme_csd_emulator::sys::memory_file;
use tempfile::TempDir;
use vfio_user::Client;

use crate::wire::{PATIENCE, identify};

pub fn emulator(folder: &TempDir, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_nvme-csd-emulator"));
    command
        .current_dir(folder)
        .arg("--exit-with-stdin")
        .args(arguments.split(' '));
    command
}

fn start(folder: &TempDir, arguments: &str) -> Child {
    let mut command = emulator(folder, arguments);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut line = String::new();
    BufReader::new(child.stdout.take().unwrap())
        .read_line(&mut line)
        .unwrap();
    assert_eq!(line, "ready\n");
    child
}

#[test]
fn a_client_gets_identify_data_and_an_interrupt_and_the_next_a_fresh_device() {
    let folder = TempDir::new().unwrap();
    let mut child = start(&folder, "--csd socket=csd,serial=ABC,mdts=128K,cmb=4M");
    let mut client = Client::new(&folder.path().join("csd")).unwrap();
    assert_eq!(client.region(2).unwrap().size, 4 << 20);
    let ram = memory_file(1 << 20).unwrap();
    client.dma_map(0, 0, 1 << 20, ram.as_raw_fd()).unwrap();
    let (mut interrupts, event) = UnixStream::pair().unwrap();
    interrupts.set_read_timeout(Some(PATIENCE)).unwrap();
    client
        .set_irqs(2, 0x24, 0, 1, &[event.as_raw_fd()])
        .unwrap();
    client.region_write(7, 4, &[0b110]).unwrap();

    ram.write_all_at(&identify(1, 0, 0).prps(0x3000, 0).0, 0x1000)
        .unwrap();
    let writes = [
        (0x24, 0x1_0001),
        (0x28, 0x1000),
        (0x30, 0x2000),
        (0x14, 0x61),
        (0x1000, 1),
    ];
    for (offset, value) in writes {
        client
            .region_write(0, offset, &u32::to_le_bytes(value))
            .unwrap();
    }
    interrupts.read_exact(&mut [0; 8]).unwrap();
    let mut page = [0; 78];
    ram.read_exact_at(&mut page, 0x3000).unwrap();
    assert_eq!((&page[4..8], page[77]), (&b"ABC "[..], 5));

    drop(client);
    let mut client = Client::new(&folder.path().join("csd")).unwrap();
    let mut status = [0xff; 4];
    client.region_read(0, 0x1c, &mut status).unwrap();
    assert_eq!(status, [0; 4]);
    child.wait().unwrap();
}

#[test]
fn the_control_socket_answers_each_line_under_its_tag() {
    let folder = TempDir::new().unwrap();
    let mut child = start(&folder, "--control control --csd socket=csd");
    let mut stream = UnixStream::connect(folder.path().join("control")).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut replies = BufReader::new(stream.try_clone().unwrap()).lines();
    let mut ask = |request: &str| {
        writeln!(stream, "{request}").unwrap();
        replies.next().unwrap().unwrap()
    };
    assert!(
        ask("\na counters").starts_with(r#"a ok {"host_bytes":0,"peer_bytes":0,"net_bytes":0,"#)
    );
    assert_eq!(ask("b fault stall --every 3"), "b ok ");
    assert_eq!(
        ask(&format!("{}\nc fault clear", "x ".repeat(2000))),
        "c ok "
    );
    assert_eq!(ask("d fault melt"), "d error 'melt' is not a kind of fault");
    assert!(ask("e fault fail --after 0").starts_with("e error '0' is not a number"));
    assert!(ask("f fault fail --after 1 --every 2").starts_with("f error "));
    child.wait().unwrap();
}

#[test]
fn the_end_of_stdin_or_sigterm_ends_it_and_removes_the_sockets() {
    for signal in [false, true] {
        let folder = TempDir::new().unwrap();
        let mut child = start(&folder, "--control control --csd socket=a --csd socket=b");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
        let _open_stdin = child.stdin.take().filter(|_| signal);
        if signal {
            let kill = format!("kill {}", child.id());
            assert!(
                Command::new("sh")
                    .args(["-c", &kill])
                    .status()
                    .unwrap()
                    .success()
            );
        }
        assert!(child.wait().unwrap().success());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }
}

#[test]
fn bad_options_are_refused_with_their_cause() {
    let folder = TempDir::new().unwrap();
    File::create(folder.path().join("empty")).unwrap();
    for (arguments, status, cause) in [
        ("--csd cmb=4M", 2, "socket=PATH is missing"),
        ("--csd socket=a,colour=red", 2, "unknown key 'colour'"),
        ("--csd socket=a,cmb=3M", 2, "power of two"),
        ("--csd socket=a,engine-rate=20", 2, "at least 64K"),
        ("--csd socket=a,latency=5", 2, "such as 80us"),
        ("--ssd socket=a,image=b,engine-rate=1G", 2, "unknown key"),
        (
            "--csd socket=a,mdts=4K",
            2,
            "mdts must be a size from 8K to 64M",
        ),
        (
            "--csd socket=a,engines=0",
            2,
            "engines must be a number from 1 to 256",
        ),
        (
            "--ssd socket=a,image=empty,block=1024",
            2,
            "block must be 512 or 4096",
        ),
        (
            "--ssd socket=a,image=absent",
            1,
            "cannot use absent: No such file",
        ),
        ("--ssd socket=a,image=b,second-socket=c", 2, "multipath=on"),
        ("--ssd socket=a,image=empty", 1, "smaller than one block"),
        (
            "--csd socket=a,serial=X --csd socket=b,serial=X",
            1,
            "have the serial X",
        ),
        (
            "--csd socket=a --csd socket=empty",
            1,
            "cannot listen on empty",
        ),
    ] {
        let output = emulator(&folder, arguments).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(message.contains(cause), "{arguments}: {message}");
        assert_eq!(output.status.code(), Some(status), "{arguments}");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "{arguments}");
    }
}
