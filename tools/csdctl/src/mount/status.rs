// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl mount --status`.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use nvme_csd::job::{Name, Walk};
use nvme_csd_mount::control;
use serde_json::json;

use super::about;
use crate::console::Console;
use crate::report;

const PATHS: [&str; 3] = ["cpu", "host-memory", "p2p"];

pub fn print(folder: &Path, as_json: bool, console: &mut Console) -> io::Result<()> {
    let status = control::status(folder).map_err(|cause| about(folder, cause))?;
    let (mut files, mut logical, mut stored) = (0_u64, 0, 0);
    let (mut paths, mut linked) = (
        BTreeMap::from(PATHS.map(|path| (path.to_owned(), 0_u64))),
        HashSet::new(),
    );
    if !as_json {
        console.print(format_args!(
            "{:>14} {:>14}  {:<14} {:<11} file",
            "logical", "stored", "form", "path"
        ));
    }
    for found in Walk::new(folder).files() {
        let examined = found.map_err(io::Error::other).and_then(|file| {
            let both = control::state(&file).and_then(|state| Ok((state, fs::metadata(&file)?)));
            both.map_err(|cause| about(&file, cause))
                .map(|both| (file, both))
        });
        let Ok((file, (state, metadata))) = examined.map_err(|cause| console.fail(cause)) else {
            continue;
        };
        if metadata.nlink() == 1 || linked.insert(metadata.ino()) {
            (files, logical, stored) = (
                files + 1,
                logical + state.logical_bytes,
                stored + state.stored_bytes,
            );
            state
                .path
                .as_ref()
                .and_then(|path| paths.get_mut(path))
                .into_iter()
                .for_each(|count| *count += 1);
        }
        if as_json {
            let mut object = serde_json::to_value(&state)?;
            report::set_name(&mut object, "file", &file);
            console.print(object);
        } else {
            let control::State {
                logical_bytes,
                stored_bytes,
                form,
                path,
                error,
            } = state;
            let (path, error) = (
                path.unwrap_or("-".into()),
                error.map(|why| format!(" ({why})")).unwrap_or_default(),
            );
            console.print(format_args!(
                "{logical_bytes:>14} {stored_bytes:>14}  {form:<14} {path:<11} {}{error}",
                Name(&file)
            ));
        }
    }
    let decoded = BTreeMap::from_iter(
        PATHS
            .map(str::to_owned)
            .into_iter()
            .zip(status.decoded_bytes),
    );
    if as_json {
        console.print(json!({
            "files": files,
            "logical_bytes": logical,
            "stored_bytes": stored,
            "compressed_files": paths,
            "decoded_bytes": decoded,
            "reason": status.fallback,
        }));
        return Ok(());
    }
    let by_path = |counts: &BTreeMap<String, u64>| {
        let each = counts.iter().filter(|(_, count)| **count > 0);
        Some(Vec::from_iter(each.map(|(path, count)| format!("{count} {path}"))).join(", "))
            .filter(|it| !it.is_empty())
    };
    console.print(format_args!(
        "{logical:>14} {stored:>14}  in all; files: {files}"
    ));
    for (what, text) in [
        ("files compressed", by_path(&paths)),
        ("bytes decoded for readers", by_path(&decoded)),
        ("the latest fallback", status.fallback),
    ] {
        text.inspect(|text| console.print(format_args!("{what}: {text}")));
    }
    Ok(())
}
