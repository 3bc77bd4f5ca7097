// SPDX-License-Identifier: MIT OR Apache-2.0
//! gzip's rules for file names. `own` is the suffix of `-S`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The other suffixes that it knows, in any letter case.
const KNOWN: [&str; 7] = [".gz", ".z", ".taz", ".tgz", "-gz", "-z", "_z"];
/// Those that it tries on a name that does not exist.
const TRIED: [&str; 4] = [".gz", ".z", "-z", ".Z"];

/// The suffix of a compressed file that `name` ends with, as `name` spells it.
pub fn suffix<'a>(name: &'a Path, own: &OsStr) -> Option<&'a OsStr> {
    let name = name.as_os_str().as_bytes();
    let ending = |suffix: &OsStr| {
        let (stem, end) = name.split_at(name.len().checked_sub(suffix.len())?);
        let has_stem = stem.last().is_some_and(|&byte| byte != b'/');
        (has_stem && end.eq_ignore_ascii_case(suffix.as_bytes())).then(|| OsStr::from_bytes(end))
    };
    let all = KNOWN.map(OsStr::new).into_iter().chain([own]);
    all.filter_map(ending).max_by_key(|suffix| suffix.len())
}

pub fn with_suffix(name: &Path, suffix: impl AsRef<OsStr>) -> PathBuf {
    let mut name = name.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// What the content of a compressed file is called, if `name` is such a file's.
pub fn stripped(name: &Path, own: &OsStr) -> Option<PathBuf> {
    let (whole, suffix) = (name.as_os_str().as_bytes(), suffix(name, own)?);
    let stem = Path::new(OsStr::from_bytes(&whole[..whole.len() - suffix.len()]));
    let is_tar = [".tgz", ".taz"]
        .iter()
        .any(|it| suffix.eq_ignore_ascii_case(it));
    Some(with_suffix(stem, if is_tar { ".tar" } else { "" }))
}

/// The compressed file that a user means by `name`, which may lack its suffix.
pub fn completed(name: &Path, own: &OsStr) -> PathBuf {
    let exists = |name: &Path| name.symlink_metadata().is_ok();
    if exists(name) || suffix(name, own).is_some() {
        return name.to_owned();
    }
    let mut tried = TRIED.iter().map(|suffix| with_suffix(name, suffix));
    let first = with_suffix(name, own);
    tried
        .find(|name| !exists(&first) && exists(name))
        .unwrap_or(first)
}
