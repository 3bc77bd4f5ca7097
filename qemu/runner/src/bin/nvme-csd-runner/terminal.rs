// SPDX-License-Identifier: MIT OR Apache-2.0
//! The user's terminal, for an interactive shell.

use std::env;
use std::io::{self, IsTerminal};
use std::process::{Command, Stdio};

use anyhow::Result;
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nvme_csd_runner::plan::Terminal;

/// The terminal on standard input, if there is one.
pub fn describe() -> Option<Terminal> {
    io::stdin().is_terminal().then(|| {
        let (rows, columns) = size().unwrap_or((24, 80));
        Terminal {
            name: env::var("TERM").unwrap_or_else(|_| "vt100".into()),
            rows,
            columns,
        }
    })
}

fn size() -> Option<(u16, u16)> {
    let output = Command::new("stty")
        .arg("size")
        .stdin(Stdio::inherit())
        .output()
        .ok()?;
    let (rows, columns) = str::from_utf8(&output.stdout)
        .ok()?
        .trim()
        .split_once(' ')?;
    Some((rows.parse().ok()?, columns.parse().ok()?))
}

/// While this lives every key goes to the guest, Ctrl-C included.
pub struct RawMode(Termios);

impl RawMode {
    pub fn enter() -> Result<Self> {
        let saved = tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        cfmakeraw(&mut raw);
        tcsetattr(io::stdin(), SetArg::TCSANOW, &raw)?;
        Ok(Self(saved))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0);
    }
}
