// SPDX-License-Identifier: MIT OR Apache-2.0
//! Finding devices, and opening a backend on one that suits a job.

use std::fmt::Display;
use std::path::Path;

use super::module::ModuleBackend;
use super::passthrough::PassthroughBackend;
use super::profile::Profiled;
use super::{Backend, Needs};
use crate::device;
use crate::report::{CHUNK_BYTES, Reason};

/// Less local memory than any job holds. Smaller differences in load do not count.
const LOAD_UNIT_BYTES: u64 = 256 << 10;

/// Opens `node` for a job, or says why the job cannot run there. The backend has no buffers yet.
pub(crate) fn open(node: &Path, needs: &Needs<'_>) -> Result<Box<dyn Backend>, Reason> {
    let mut backend: Box<dyn Backend> = match device::passthrough::is_node(node) {
        true => Box::new(PassthroughBackend::open(node)?),
        false => Box::new(ModuleBackend::open(node)?),
    };
    if !needs.programs.iter().all(|program| backend.has(program))
        && let Some((info, profiles)) = backend.info().zip(needs.profiles.get().ok())
        && let Some(profile) = profiles.matching(info)
    {
        backend = Box::new(Profiled::new(backend, profile));
    }
    attach(&mut *backend, needs).map(|()| backend)
}

/// Prepares a backend for a job, or says why the job cannot run on its device.
pub(crate) fn attach(backend: &mut dyn Backend, needs: &Needs<'_>) -> Result<(), Reason> {
    if let Some((node, why)) = backend.node().zip(objection(backend, needs)) {
        return Err(unusable(node, why));
    }
    backend.attach(needs)
}

/// The least is the best. Peer-to-peer counts first. Then comes needing neither a profile nor short
/// chunks, since a job's first device sets the chunks for all. Then comes the device's load, and last
/// the PCIe hops to the job's files. Every chunk in flight holds local memory, so that shows the load.
pub(crate) fn rank(backend: &dyn Backend) -> impl Ord + Copy + use<> {
    let used = |info: &device::Info| info.memory_bytes.saturating_sub(info.memory_free);
    // Compress needs about this much for its usual chunks.
    let usual = [CHUNK_BYTES, CHUNK_BYTES + CHUNK_BYTES / 32];
    let is_small = backend.limits().is_some_and(|it| !it.allow(&usual));
    let load = backend.info().map_or(0, used) / LOAD_UNIT_BYTES;
    (
        backend.staging().is_some(),
        backend.profile().is_some() || is_small,
        load,
        backend.distance(),
    )
}

pub(super) fn unusable(node: &Path, why: impl Display) -> Reason {
    let (node, why) = (node.to_owned(), why.to_string());
    Reason::Unusable { node, why }
}

fn objection(backend: &dyn Backend, needs: &Needs<'_>) -> Option<String> {
    let info = backend.info()?;
    let (most, alignment) = (info.max_operands as usize, u64::from(info.alignment));
    let count = if needs.ebpf { 3 } else { needs.operands };
    let profile = backend.profile();
    let has = |program| backend.has(program) || profile.is_some_and(|it| it.stands_in_for(program));
    if let Some(missing) = needs.programs.iter().find(|program| !has(program)) {
        let nor = match (profile, needs.profiles.get()) {
            (Some(profile), _) => format!("{} maps none that would do", profile.file()),
            (None, Ok(profiles)) => profiles.mismatch(info),
            (None, Err(_)) => "a profile is wrong".into(),
        };
        Some(format!("it has no {} program, and {nor}", missing.name))
    } else if count > most {
        Some(format!(
            "a program gets at most {most} ranges, and this job needs {count}"
        ))
    } else {
        let needed = needs.alignment.filter(|&needed| needed < alignment)?;
        Some(format!(
            "its ranges start at multiples of {alignment} bytes, and this job needs {needed}"
        ))
    }
}
