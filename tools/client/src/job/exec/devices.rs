// SPDX-License-Identifier: MIT OR Apache-2.0
//! Which devices can take a run.

use std::cmp;
use std::path::PathBuf;

use super::{ExecProblem, Execution, Selector, in_a_range};
use crate::job::{ProgramList, Reason};

/// Those of `all` that have the program and room for ranges of these sizes, and buffers that suit
/// each of them.
pub(super) fn suitable(
    how: &Execution,
    sizes: &[u64],
    all: Vec<Result<ProgramList, Reason>>,
) -> Result<(Vec<PathBuf>, Vec<usize>), ExecProblem> {
    let (mut devices, mut closed) = (Vec::new(), None);
    for device in all {
        match device {
            Ok(device) => devices.push(device),
            Err(reason) => closed = closed.or(Some(reason)),
        }
    }
    let Some(first) = devices.first() else {
        return Err(ExecProblem::NoDevice(closed.unwrap_or(Reason::NoDevice)));
    };
    // An identifier is the same everywhere. Each vendor gives out indexes and types as it likes.
    if !matches!(how.program, Selector::Id(_)) {
        let differs = |other: &&ProgramList| {
            let (a, b) = (&first.info, &other.info);
            a.model != b.model || a.firmware != b.firmware || first.programs != other.programs
        };
        if let Some(other) = devices.iter().find(differs) {
            let (first, other) = (first.node.clone(), other.node.clone());
            return Err(ExecProblem::Ambiguous(first, other));
        }
        // It may be the one that the user means.
        if let Some(reason) = closed {
            return Err(ExecProblem::NoDevice(reason));
        }
    }
    let has_it = |device: &&ProgramList| {
        let is_listed = device.programs.iter().any(|it| how.program.matches(it));
        is_listed || matches!(how.program, Selector::Image(..))
    };
    let (mut nodes, mut buffers, mut refusal) = (Vec::new(), sizes.to_vec(), None);
    for device in devices.iter().filter(has_it) {
        let is_ours = how.program.ours(&device.programs).is_some();
        let last = in_a_range(&how.program_data(sizes, is_ours), &device.node, is_ours);
        let sizes = [sizes, last.map(|it| it.len() as u64).as_slice()].concat();
        match check_limits(how, &sizes, device) {
            Ok(()) => {
                nodes.push(device.node.clone());
                buffers = cmp::max_by_key(buffers, sizes, Vec::len);
            }
            Err(problem) => refusal = refusal.or(Some(problem)),
        }
    }
    if nodes.is_empty() {
        return Err(refusal.unwrap_or_else(|| ExecProblem::NoProgram(first.node.clone())));
    }
    Ok((nodes, buffers.iter().map(|&size| size as usize).collect()))
}

fn check_limits(how: &Execution, sizes: &[u64], device: &ProgramList) -> Result<(), ExecProblem> {
    let info = &device.info;
    let rounded = |size: &u64| size.max(&1).next_multiple_of(info.alignment.into());
    let bytes = |data: &[u8]| data.len() as u64;
    // The backend has better words for a device that takes no image at all.
    let image = match &how.program {
        Selector::Image(_, image) if info.max_programs > 0 => bytes(image),
        _ => 0,
    };
    let limits = [
        ("ranges", sizes.len() as u64, info.max_operands.into()),
        (
            "bytes of local memory",
            sizes.iter().map(rounded).sum(),
            info.max_memory_bytes,
        ),
        (
            "bytes of program data",
            how.data.as_deref().map_or(0, bytes),
            info.max_params_bytes.into(),
        ),
        ("bytes for its image", image, info.max_program_bytes.into()),
    ];
    match limits.into_iter().find(|(_, needed, limit)| needed > limit) {
        None => Ok(()),
        Some((what, needed, limit)) => Err(ExecProblem::Limit {
            node: device.node.clone(),
            what,
            needed,
            limit,
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::{ExecProblem, Execution, ProgramList, Selector, suitable};
    use crate::device::{Info, ProgramEntry};

    /// It has one program, at index 3.
    fn device(node: &str, model: &str, id: u64, max_memory_bytes: u64) -> ProgramList {
        let (index, id, kind) = (3, Some(id), 0);
        ProgramList {
            node: node.into(),
            info: Info {
                model: model.into(),
                alignment: 512,
                max_operands: 1,
                max_memory_bytes,
                ..Info::from_raw(&Default::default())
            },
            programs: vec![ProgramEntry { index, id, kind }],
        }
    }

    #[test]
    fn an_identifier_chooses_among_any_devices_and_an_index_only_among_equal_ones() {
        let choose = |program, devices: [&ProgramList; 2]| {
            let devices = devices.map(|it| Ok(it.clone())).to_vec();
            let (nodes, _) = suitable(&Execution::new(program), &[513], devices)?;
            Ok(nodes.iter().map(|it| it.display().to_string()).collect())
        };
        let (a, b) = (device("a", "A", 7, 1024), device("b", "B", 8, 1024));
        let (twin, small) = (device("t", "A", 7, 1024), device("s", "A", 7, 1023));
        assert_eq!(choose(Selector::Id(8), [&a, &b]), Ok(String::from("b")));
        assert_eq!(choose(Selector::Index(3), [&a, &twin]), Ok("at".into()));
        assert_eq!(choose(Selector::Index(3), [&small, &a]), Ok("a".into()));
        let ambiguous = ExecProblem::Ambiguous("a".into(), "b".into());
        assert_eq!(choose(Selector::Index(3), [&a, &b]), Err(ambiguous));
    }
}
