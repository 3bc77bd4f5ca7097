// SPDX-License-Identifier: MIT OR Apache-2.0
//! A booted rig that runs tests on request: a name goes in on one line, and a verdict comes out on another.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nvme_csd_harness::{checkout, sample};

use crate::executor::{self, Verdict};
use crate::rigs::Rig;
use crate::support;

/// Far more than any test needs. It ends a wait that the kernel sees nothing wrong with.
const PATIENCE: Duration = Duration::from_secs(1800);

/// The guest's side.
pub fn serve() -> Result<()> {
    let with_module = support::machine::module_is_loaded();
    answer(&Verdict::Passed)?;
    for name in io::stdin().lines() {
        support::tidy(with_module)?;
        answer(&executor::run(&name?)?)?;
    }
    Ok(())
}

fn answer(verdict: &Verdict) -> Result<()> {
    println!("{}", serde_json::to_string(verdict)?);
    Ok(())
}

/// The host's side. The runner's complaints, and with them the kernel's log, go straight to the user.
pub struct Guest {
    runner: Child,
    answers: Receiver<io::Result<String>>,
}

impl Guest {
    pub fn boot(rig: &Rig) -> Result<Self> {
        let mut options = vec![format!("--kernel={}", rig.kernel), sample::rig_option()?];
        options.extend(rig.options.iter().map(|&option| option.to_owned()));
        let data = env::var("CSD_TEST_DATA")
            .ok()
            .filter(|folder| !folder.is_empty());
        options.extend(data.map(|folder| format!("--input=data={folder}")));
        let mut command = checkout::self_in_guest(options)?;
        let mut runner = command
            .arg("--serve")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;

        let mut lines =
            BufReader::new(runner.stdout.take().context("the runner has no output")?).lines();
        let (sender, answers) = mpsc::channel();
        thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        let guest = Self { runner, answers };
        guest.verdict().context("the guest did not boot")?;
        Ok(guest)
    }

    /// An error means that the guest is lost.
    pub fn run(&mut self, test: &str) -> Result<Verdict> {
        let requests = self
            .runner
            .stdin
            .as_mut()
            .context("the runner has no input")?;
        writeln!(requests, "{test}").context("the guest died")?;
        self.verdict()
    }

    /// Fails if the kernel reported a fault during any of the tests.
    pub fn shut_down(mut self) -> Result<()> {
        let status = self.runner.wait()?;
        ensure!(
            status.success(),
            "the guest ended badly ({status}); the runner's report is above"
        );
        Ok(())
    }

    fn verdict(&self) -> Result<Verdict> {
        match self.answers.recv_timeout(PATIENCE) {
            Ok(line) => Ok(serde_json::from_str(&line?)?),
            Err(RecvTimeoutError::Timeout) => bail!("no answer in {} seconds", PATIENCE.as_secs()),
            Err(RecvTimeoutError::Disconnected) => {
                bail!("the guest died; the runner's report is above")
            }
        }
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        if let Ok(None) = self.runner.try_wait() {
            let _ = kill(
                Pid::from_raw(self.runner.id().cast_signed()),
                Signal::SIGTERM,
            );
            let _ = self.runner.wait();
        }
    }
}
