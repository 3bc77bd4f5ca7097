// SPDX-License-Identifier: MIT OR Apache-2.0
//! The guest kernel's log.

use std::fs;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use nvme_csd_runner::plan::END_OF_LOG;

/// Text that the kernel logs only when something is wrong with it.
const REPORTS: [&str; 14] = [
    "WARNING:",
    "BUG:",
    "kernel BUG at",
    "Oops:",
    "general protection fault",
    "UBSAN:",
    "INFO: task ",
    "INFO: trying to register non-static key",
    "detected stall",
    "detected expedited stall",
    "new suspected memory leaks",
    "rust_kernel: panicked",
    "Kernel panic",
    "------------[ cut here ]------------",
];

pub struct Console {
    path: PathBuf,
}

impl Console {
    pub fn new(path: PathBuf) -> Self {
        Self { path }
    }

    pub fn read(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.path).unwrap_or_default()).replace('\r', "")
    }

    /// Lets the serial port catch up with a guest that has finished.
    pub fn wait_for_end(&self) {
        let start = Instant::now();
        while !self.read().contains(END_OF_LOG) && start.elapsed() < Duration::from_secs(10) {
            thread::sleep(Duration::from_millis(10));
        }
    }
}

/// The first line that reports a fault, passing over the rule that announces one.
pub fn first_report(log: &str) -> Option<&str> {
    log.lines()
        .filter(|line| REPORTS.iter().any(|report| line.contains(report)))
        .min_by_key(|line| line.contains("[ cut here ]"))
}

#[cfg(test)]
mod tests {
    use super::first_report;

    #[test]
    fn each_checker_s_report_is_found() {
        for line in [
            "[ 4.1] WARNING: possible circular locking dependency detected",
            "[ 4.1] BUG: KASAN: slab-use-after-free in f+0x1/0x2",
            "[ 4.1] INFO: task csdctl:90 blocked for more than 120 seconds.",
            "[ 4.1] rcu: INFO: rcu_preempt self-detected stall on CPU",
            "[ 4.1] kmemleak: 2 new suspected memory leaks (see /sys/kernel/debug/kmemleak)",
        ] {
            let log = format!(
                "[ 4.0] ------------[ cut here ]------------\n{line}\n[ 4.2] Kernel panic\n"
            );
            assert_eq!(first_report(&log), Some(line));
        }
    }

    #[test]
    fn loading_an_unsigned_module_is_no_fault() {
        let log = "[ 3.0] nvme_csd: loading out-of-tree module taints kernel.\n\
            [ 3.0] nvme_csd: module verification failed: signature and/or required key missing - tainting kernel\n";
        assert_eq!(first_report(log), None);
    }
}
