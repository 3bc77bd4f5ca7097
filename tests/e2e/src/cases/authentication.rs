// SPDX-License-Identifier: MIT OR Apache-2.0
//! Linux's host and the target authenticate each other, with secrets that nvme-cli made.
//!
//! The test runs twice: on the host, where it starts the target, and in the guest.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::{checkout, cmd, sample};

use crate::registry::tests;
use crate::support::fabric::{self, nqn, nvme};
use crate::support::machine::{Controller, csd_nodes, is_guest, wait_until};
use crate::support::scratch::Scratch;
use crate::support::workload::Kind::Compress;
use crate::support::workload::{Input, SEVERAL_UNITS};

tests! {
    linux_and_the_target_authenticate_each_other: [HOST],
}

const SERIAL: &str = "CSD0";
const DISCOVERY: &str = "nqn.2014-08.org.nvmexpress.discovery";

/// For each host, the options that make its secrets, and the hash that the target then picks.
const HOSTS: [(&str, &str); 4] = [
    ("--hmac=0 --key-length=48", "sha384"),
    ("--hmac=1", "sha256"),
    ("--hmac=2", "sha384"),
    ("--hmac=3", "sha512"),
];

fn linux_and_the_target_authenticate_each_other() -> Result<()> {
    if is_guest() {
        return in_the_guest();
    }
    let scratch = Scratch::new()?;
    let mut secrets = String::new();
    for (index, (options, _)) in HOSTS.iter().enumerate() {
        let host = nqn(&format!("host{index}"));
        let secret = |owner: &str| {
            let mut generate = checkout::native("nvme");
            generate.args(["gen-dhchap-key", "--nqn", owner]);
            anyhow::Ok(generate.args(options.split(' ')).text()?.trim().to_owned())
        };
        secrets += &format!("{host} {} {}\n", secret(&host)?, secret(&nqn(SERIAL))?);
    }
    fs::write(scratch.path("secrets"), secrets)?;

    // The guest connects as it boots, without a secret. The target ends when its input is dropped.
    let boot_name = nqn("boot");
    let mut target = Command::new(std::env::current_exe()?.with_file_name("nvme-csd-emulator"))
        .args(["--exit-with-stdin", "--listen=127.0.0.1:0"])
        .args(["--host-timeout=300", "--secrets=secrets"])
        .arg(format!("--csd=transport=tcp,serial={SERIAL}"))
        .arg(format!("--allow={boot_name}"))
        .current_dir(scratch.path(""))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let mut greeting = String::new();
    BufReader::new(target.stdout.take().context("no output")?).read_line(&mut greeting)?;
    let guest = greeting.trim().strip_prefix("ready ").map(|address| {
        let mut guest = checkout::self_in_guest([
            "--transport=tcp".into(),
            format!("--target={address}"),
            format!("--host-nqn={boot_name}"),
            format!("--input=keys={}", scratch.path("").display()),
            sample::rig_option()?,
        ])?;
        guest.args(["--case", TESTS[0].name()]).succeed()
    });
    let log = stderr(&target.wait_with_output()?);
    let outcome = guest
        .context("the target did not start")
        .and_then(|run| run);
    outcome.with_context(|| format!("the target's log:\n{log}"))?;
    for cause in ["does not match its secret", "expects another secret"] {
        ensure!(log.contains(cause), "{log}");
    }
    ensure!(!log.contains("DHHC"), "{log}");
    Ok(())
}

/// The options of nvme-cli for host `index`, with these secrets.
fn identity(index: usize, host: Option<&str>, controller: Option<&str>) -> Vec<String> {
    let names = [
        format!("--hostnqn={}", nqn(&format!("host{index}"))),
        format!("--hostid=c5d0c5d0-0000-4000-8000-00000000010{index}"),
    ];
    let host = host.map(|secret| format!("--dhchap-secret={secret}"));
    let controller = controller.map(|secret| format!("--dhchap-ctrl-secret={secret}"));
    names.into_iter().chain(host).chain(controller).collect()
}

fn connect(identity: Vec<String>) -> Command {
    let mut command = nvme("connect");
    command.args(["-n", &nqn(SERIAL), "--keep-alive-tmo=300"]);
    command.args(identity);
    command
}

/// Runs a command that must succeed or must fail, and make the kernel log each of `messages`.
fn expect(mut command: Command, succeeds: bool, messages: &[&str]) -> Result<()> {
    cmd!("dmesg", "--clear").succeed()?;
    let (output, log) = (command.attempt()?, cmd!("dmesg").text()?);
    ensure!(
        output.status.success() == succeeds && messages.iter().all(|one| log.contains(one)),
        "{command:?} gave {} and not {messages:?}: {}{log}",
        output.status,
        stderr(&output)
    );
    Ok(())
}

fn in_the_guest() -> Result<()> {
    let file = fs::read_to_string("/mnt/keys/secrets")?;
    let columns = |line| str::split(line, ' ').collect::<Vec<_>>();
    let secrets: Vec<_> = file.lines().map(columns).collect();
    let right = |index: usize| identity(index, Some(secrets[index][1]), Some(secrets[index][2]));
    let (own, controllers) = (Some(secrets[1][1]), Some(secrets[1][2]));
    fabric::disconnect(SERIAL)?;

    for (host, controller, message) in [
        (None, None, "no key"),
        (controllers, controllers, "authentication failed"),
        (own, own, "controller authentication failed"),
    ] {
        expect(connect(identity(1, host, controller)), false, &[message])?;
    }
    // nvme-cli gives a discovery controller no secret, but the kernel takes one.
    let mut discover = nvme("discover");
    discover.args(identity(1, None, None));
    expect(discover, false, &["no key"])?;
    let options = right(1).into_iter().map(|option| {
        let (name, value) = option.split_once('=').unwrap_or_default();
        format!(",{}={value}", name[2..].replace('-', "_"))
    });
    let request = format!("transport=tcp,traddr=10.0.2.2,trsvcid=4420,nqn={DISCOVERY}");
    fs::write("/dev/nvme-fabrics", request + &String::from_iter(options))?;
    ensure!(cmd!("dmesg").text()?.contains("controller authenticated"));
    cmd!("nvme", "disconnect-all").succeed()?;

    expect(connect(identity(1, own, None)), true, &["authenticated"])?;
    for (index, (_, hash)) in HOSTS.iter().enumerate() {
        fabric::disconnect(SERIAL)?;
        wait_until("the node is gone", || Ok(csd_nodes()?.is_empty()))?;
        let choice = format!("authenticated with hash hmac({hash}) dhgroup ffdhe3072");
        let messages = [&choice, "controller authenticated"];
        expect(connect(right(index)), true, &messages)?;
    }

    wait_until("the node is there", || Ok(csd_nodes()?.len() == 1))?;
    let (input, controller) = (Input::new(SEVERAL_UNITS)?, Controller::csd()?);
    let job = || {
        let job = input.run(Compress, "/mnt/dst", &["--require=device"])?;
        job.expect_done().map(drop)
    };
    job()?;

    // The host has its one controller, so it authenticates and is then told Controller Busy.
    let mut second = connect(right(3));
    second.arg("--duplicate-connect");
    expect(second, false, &["failed with status 385"])?;

    // Each write starts re-authentication of every queue, after waiting for the one before.
    cmd!("dmesg", "--clear").succeed()?;
    for round in 1..=2 {
        fs::write(controller.sysfs().join("dhchap_secret"), secrets[3][1])?;
        wait_until("the host has authenticated again", || {
            let log = cmd!("dmesg").text()?;
            Ok(log.matches("controller authenticated").count() == round)
        })?;
    }
    job()?;
    let log = cmd!("dmesg").text()?;
    ensure!(!log.contains("fail") && !log.contains("recovery"), "{log}");

    let reset = cmd!("nvme", "reset", controller.nvme_node());
    expect(reset, true, &["controller authenticated"])?;
    job()
}
