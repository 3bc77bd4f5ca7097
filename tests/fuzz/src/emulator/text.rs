// SPDX-License-Identifier: MIT OR Apache-2.0
//! The settings on the command line, and the control protocol.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::{Arc, LazyLock};
use std::{process, thread};

use nvme_csd_emulator::config::Device;
use nvme_csd_emulator::control::Control;

use crate::choices::Choices;

const KEYS: &str = "serial mdts sgl cmb memory engines mrsg maxmemr maxmemrs maxact image block \
    images engine-rate link-rate latency ebpf maxpb lpg sync unreachable short-engine profile \
    fill memory-copy nvm-copy programs fixed-indexes shared-memory";
const VALUES: &str = "1 0 2 20 129 512 4096 65535 on off 8K 2m 64M 3M 1G 1024G -1 80us 10001ms \
    18446744073709551615 18446744073709551616 17179869184G plain";
const REQUESTS: &str = "counters,fault,fault clear,fault corrupt,fault hold,fault reset,\
    fault keep-memory,fault lie,fault lie no-memory";
const OPTIONS: &str = "--after,--every,--after 1,--every=3,--at command,--at write,--on CSD0,\
    --min-bytes 4,0,18446744073709551615,=,\n";
const MAX_LINE: usize = 1024;

/// Settings are accepted, or refused with a message. Parsing them opens nothing.
pub fn settings(bytes: &[u8]) -> bool {
    let choices = &mut Choices(bytes);
    let [keys, values] = [KEYS, VALUES].map(|words| words.split(' ').collect::<Vec<_>>());
    let mut text = choices.word(&["socket=s", "socket=s,image=i"]);
    for _ in 0..choices.within(0..4) {
        text += &format!(",{}={}", choices.word(&keys), choices.word(&values));
    }
    let [csd, ssd] = [Device::csd(&text), Device::ssd(&text)];
    for error in [&csd, &ssd].into_iter().filter_map(|d| d.as_ref().err()) {
        assert!(!error.to_string().is_empty());
    }
    // Only an SSD has an image, and it must.
    assert!(csd.is_err() || ssd.is_err());
    csd.is_ok() || ssd.is_ok()
}

/// A control socket of this process's own, with no device behind it.
static SERVER: LazyLock<SocketAddr> = LazyLock::new(|| {
    let address = SocketAddr::from_abstract_name(format!("nvme-csd-fuzz-{}", process::id()));
    let address = address.unwrap();
    let listener = UnixListener::bind_addr(&address).unwrap();
    let control = Control {
        counters: Arc::default(),
        faults: Arc::default(),
        functions: Vec::new(),
        target: None,
    };
    thread::spawn(move || control.serve(&listener));
    address
});

/// Each whole line that has a tag gets one reply with that tag, and no other line gets any.
pub fn control(bytes: &[u8]) -> bool {
    let choices = &mut Choices(bytes);
    let [requests, options] = [REQUESTS, OPTIONS].map(|words| words.split(',').collect::<Vec<_>>());
    let mut sent = Vec::new();
    for tag in 0..choices.within(1..5) {
        sent.extend(format!("{tag} {}", choices.word(&requests)).bytes());
        for _ in 0..choices.within(0..3) {
            sent.extend(format!(" {}", choices.word(&options)).bytes());
        }
        if choices.one_in(8) {
            sent.extend(b" ".repeat(choices.within(MAX_LINE - 40..MAX_LINE)));
        }
        sent.push(b'\n');
    }
    if choices.one_in(4) {
        choices.damage(&mut sent);
    }

    let mut stream = UnixStream::connect_addr(&SERVER).unwrap();
    stream.write_all(&sent).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    let mut received = String::new();
    stream.read_to_string(&mut received).unwrap();

    let mut replies = received.split_terminator('\n');
    let mut accepted = false;
    let lines = sent.split_inclusive(|&byte| byte == b'\n');
    for line in lines.filter(|line| line.ends_with(b"\n") && line.len() <= MAX_LINE) {
        if let Some(tag) = String::from_utf8_lossy(line).split_whitespace().next() {
            let reply = replies.next().unwrap().strip_prefix(tag).unwrap();
            accepted = reply.starts_with(" ok ");
            assert!(accepted || reply.starts_with(" error "), "{reply}");
        }
    }
    assert_eq!(replies.next(), None);
    accepted
}
