// SPDX-License-Identifier: MIT OR Apache-2.0
//! Adds jobs to the driver's statistics, which would otherwise miss those that the CPU did.

use nvme_csd_sys::bindings::{self as sys, nvme_csd_job};

use super::{Action, DataPath, Reason, Report};
use crate::device::{self, Device};

/// Tells the driver of each job that ends, for `csdctl stats`. Without a device it does nothing.
///
/// It keeps a node open, and so the module loaded, from its first use until it is dropped.
#[derive(Debug, Default)]
pub struct Recorder {
    device: Option<Device>,
}

impl Recorder {
    /// Counts a job that finished, unless it only made a link or was skipped.
    pub fn finished(&mut self, report: &Report) {
        if report.action != Action::Written {
            return;
        }
        self.record(nvme_csd_job {
            path: match report.path() {
                DataPath::P2p => sys::NVME_CSD_PATH_P2P,
                DataPath::HostMemory => sys::NVME_CSD_PATH_HOST_MEMORY,
                DataPath::Cpu => sys::NVME_CSD_PATH_CPU,
            },
            reason: report
                .reason
                .as_ref()
                .map_or(sys::NVME_CSD_REASON_NONE, code),
            bytes: report.bytes_in,
        });
    }

    /// Counts a job that failed.
    pub fn failed(&mut self) {
        self.record(nvme_csd_job::default());
    }

    fn record(&mut self, job: nvme_csd_job) {
        if self.device.is_none() {
            let nodes = device::nodes().unwrap_or_default();
            self.device = nodes.iter().find_map(|node| Device::open(node).ok());
        }
        if let Some(device) = &self.device {
            // Statistics are no reason to fail a job.
            let _ = device.count_job(job);
        }
    }
}

fn code(reason: &Reason) -> u32 {
    match reason {
        Reason::Staged { why, .. } => why.to_raw(),
        Reason::Stream { .. } | Reason::InMemory => sys::NVME_CSD_REASON_FILESYSTEM,
        Reason::Zoned { .. } => sys::NVME_CSD_REASON_UNPROVEN,
        Reason::Foreign { .. } | Reason::Salvage { .. } => sys::NVME_CSD_REASON_INPUT,
        _ => sys::NVME_CSD_REASON_DEVICE,
    }
}
