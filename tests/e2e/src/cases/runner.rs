// SPDX-License-Identifier: MIT OR Apache-2.0
//! `qemu/run` behaves like the command that it runs, and leaves nothing behind.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Child, Output, Stdio};
use std::thread;

use anyhow::{Context, Result};
use nix::pty::{Winsize, openpty};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::tcgetattr;
use nix::unistd::Pid;
use nvme_csd_harness::checkout::bare_rig;
use nvme_csd_harness::command::{Run, stderr};

use crate::registry::tests;
use crate::support::data::{MIB, expect_same, names, random};
use crate::support::machine::wait_until;

tests! {
    arguments_streams_and_status_pass_exactly: [HOST],
    a_terminal_gets_an_interactive_shell: [HOST],
    two_runs_at_once_have_their_own_ssds_and_can_share_a_folder: [HOST],
    a_missing_command_gives_status_127: [HOST],
    ctrl_c_leaves_nothing_behind: [HOST],
    sigkill_leaves_nothing_behind: [HOST],
    a_killed_run_in_memory_leaves_nothing_behind: [HOST],
    what_the_rig_cannot_do_is_refused_before_the_boot: [HOST],
}

/// Starts `qemu/run` with all three streams piped.
fn start(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Child> {
    Ok(bare_rig()
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?)
}

fn finish(mut runner: Child, input: &[u8]) -> Result<Output> {
    let mut stdin = runner.stdin.take().context("the runner has no input")?;
    thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        Ok(runner.wait_with_output()?)
    })
}

fn arguments_streams_and_status_pass_exactly() -> Result<()> {
    let script = br#"sleep 1000 & cat; printf '%s\0' "$@" >&2; exit 42"#;
    let arguments: [&[u8]; 6] = [
        b"",
        b"a  b",
        b"'\"$HOME\\*",
        b"\r\n",
        b"\xff\xfe",
        b"--help",
    ];
    let command: [&[u8]; 5] = [b"--", b"sh", b"-c", script, b"sh"];
    let input = random(3 * MIB + 1);
    let output = finish(
        start(
            command
                .iter()
                .chain(&arguments)
                .map(|word| OsStr::from_bytes(word)),
        )?,
        &input,
    )?;
    assert_eq!(output.status.code(), Some(42), "{}", stderr(&output));
    assert_eq!(
        output.stderr,
        arguments
            .map(|argument| [argument, b"\0"].concat())
            .concat()
    );
    expect_same("stdout", &output.stdout, &input)
}

fn a_terminal_gets_an_interactive_shell() -> Result<()> {
    let pty = openpty(
        &Winsize {
            ws_row: 31,
            ws_col: 97,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
        None,
    )?;
    let settings = tcgetattr(&pty.slave)?;
    let mut runner = bare_rig()
        .stdin(pty.slave.try_clone()?)
        .stdout(Stdio::piped())
        .spawn()?;
    let mut screen = BufReader::new(runner.stdout.take().context("the runner has no output")?);
    screen.read_until(b'#', &mut Vec::new())?;

    let mut keyboard = File::from(pty.master);
    // The m among a shell's flags is job control, which needs a controlling terminal.
    keyboard.write_all(b"[[ $- = *m* ]] && stty size; exit 3\r")?;
    let mut shown = String::new();
    screen.read_to_string(&mut shown)?;
    assert!(shown.contains("31 97"), "{shown}");
    assert_eq!(runner.wait()?.code(), Some(3));
    assert_eq!(
        tcgetattr(&pty.slave)?.local_flags,
        settings.local_flags,
        "the terminal is left raw"
    );
    Ok(())
}

fn two_runs_at_once_have_their_own_ssds_and_can_share_a_folder() -> Result<()> {
    let share = std::env::temp_dir().join(format!("csd share,{}", std::process::id()));
    fs::create_dir(&share)?;
    // Each waits for the other, so both are certainly running when they look at their SSDs.
    let script = |me, other| {
        format!(
            "touch /mnt/src/{me} /mnt/dst/{me}; sync; echo {me} >/mnt/share/{me}
             timeout 300 sh -c 'until [ -s /mnt/share/{other} ]; do sleep 0.2; done'
             echo 3 >/proc/sys/vm/drop_caches; echo /mnt/src/* /mnt/dst/*"
        )
    };
    let options = [OsStr::new("--share"), share.as_os_str()];
    let outputs = thread::scope(|scope| {
        [("a", "b"), ("b", "a")]
            .map(|(me, other)| {
                scope.spawn(move || finish(start(options)?, script(me, other).as_bytes()))
            })
            .map(|run| run.join().expect("a thread panicked"))
    });
    let written = ["a", "b"].map(|name| fs::read_to_string(share.join(name)));
    fs::remove_dir_all(&share)?;

    for ((name, output), written) in ["a", "b"].into_iter().zip(outputs).zip(written) {
        let output = output?;
        assert!(output.status.success(), "{}", stderr(&output));
        assert_eq!(
            String::from_utf8(output.stdout)?,
            format!("/mnt/src/{name} /mnt/dst/{name}\n")
        );
        assert_eq!(written?.trim(), name);
    }
    Ok(())
}

fn a_missing_command_gives_status_127() -> Result<()> {
    let output = bare_rig().args(["--", "no-such-program"]).attempt()?;
    assert_eq!(output.status.code(), Some(127));
    assert!(
        stderr(&output).contains("no-such-program") && output.stdout.is_empty(),
        "{output:?}"
    );
    Ok(())
}

fn ctrl_c_leaves_nothing_behind() -> Result<()> {
    leaves_nothing_behind(Signal::SIGINT, &[], "/var/tmp")
}

fn sigkill_leaves_nothing_behind() -> Result<()> {
    leaves_nothing_behind(Signal::SIGKILL, &[], "/var/tmp")
}

fn a_killed_run_in_memory_leaves_nothing_behind() -> Result<()> {
    // Blank images take no room, of which `/dev/shm` may have little.
    let options = ["--in-memory", "--disk=src,fs=none", "--disk=dst,fs=none"];
    leaves_nothing_behind(Signal::SIGKILL, &options, "/dev/shm")
}

fn leaves_nothing_behind(signal: Signal, options: &[&str], place: &str) -> Result<()> {
    let mut runner = start([options, &["--", "sh", "-c", "echo up; sleep 1000"]].concat())?;
    runner
        .stdout
        .as_mut()
        .context("the runner has no output")?
        .read_exact(&mut [0; 3])?;
    let processes = descendants(runner.id())?;
    let words: Vec<String> = processes
        .iter()
        .flat_map(|&pid| command_line(pid))
        .collect();
    for program in ["qemu-system-x86_64", "nvme-csd-emulator"] {
        assert!(
            words.iter().any(|word| word.ends_with(program)),
            "{program} is not among {words:?}"
        );
    }
    let control = words
        .iter()
        .skip_while(|word| *word != "--control")
        .nth(1)
        .context("no control socket")?;
    let scratch = Path::new(control).with_file_name("");
    assert!(
        scratch.exists() && scratch.starts_with(place),
        "{scratch:?}"
    );

    kill(Pid::from_raw(runner.id().cast_signed()), signal)?;
    assert!(!runner.wait()?.success());
    let gone = || processes.iter().all(|&pid| command_line(pid).is_empty()) && !scratch.exists();
    if signal == Signal::SIGKILL {
        wait_until("the run's processes and files are gone", || Ok(gone()))?;
    }
    assert!(gone(), "the runner returned before it had cleaned up");
    Ok(())
}

fn descendants(pid: u32) -> Result<Vec<u32>> {
    let parent = format!("\nPPid:\t{pid}\n");
    let mut found = Vec::new();
    for other in names("/proc")?.iter().filter_map(|name| name.parse().ok()) {
        if fs::read_to_string(format!("/proc/{other}/status"))
            .is_ok_and(|status| status.contains(&parent))
        {
            found.push(other);
            found.extend(descendants(other)?);
        }
    }
    Ok(found)
}

/// Empty once the process has ended.
fn command_line(pid: u32) -> Vec<String> {
    let line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    line.split_terminator('\0').map(String::from).collect()
}

fn what_the_rig_cannot_do_is_refused_before_the_boot() -> Result<()> {
    for (option, word) in [
        ("--target=127.0.0.1:4420", "--transport tcp"),
        ("--share=/no/such/folder", "/no/such/folder"),
        ("--devices=200", "room"),
        ("--csd=colour=red", "colour"),
    ] {
        let output = bare_rig().args([option, "--", "echo", "ran"]).attempt()?;
        assert!(
            !output.status.success() && output.stdout.is_empty() && stderr(&output).contains(word),
            "{output:?}"
        );
    }
    Ok(())
}
