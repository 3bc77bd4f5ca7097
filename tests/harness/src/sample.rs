// SPDX-License-Identifier: MIT OR Apache-2.0
//! Realistic input: the kernel's source tar. The sample is its start.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::Mutex;

use anyhow::{Result, ensure};

use crate::command::Run;
use crate::{MIB, checkout};

/// The sample's length.
pub const BYTES: u64 = 256 * MIB;

const NAME: &str = "linux.tar";
const WHOLE_NAME: &str = "whole.tar";

/// On the host: unpacks the sample unless that is done, and returns its path.
pub fn on_host() -> Result<PathBuf> {
    unpack(NAME, &format!("| head -c {BYTES}"))
}

/// The same for the whole tar.
pub fn whole_on_host() -> Result<PathBuf> {
    unpack(WHOLE_NAME, "")
}

fn unpack(name: &str, filter: &str) -> Result<PathBuf> {
    // Threads would share the partial file.
    static UNPACKING: Mutex<()> = Mutex::new(());
    let _turn = UNPACKING.lock();
    let folder = checkout::path("target/sample");
    let path = folder.join(name);
    if !path.exists() {
        fs::create_dir_all(&folder)?;
        let partial = folder.join(format!("partial.{}", process::id()));
        let script = format!("xz -T0 -dc /usr/src/linux-source-*.tar.xz {filter}");
        checkout::native("sh")
            .args(["-c", &script])
            .stdout(File::create(&partial)?)
            .show()?;
        ensure!(
            fs::metadata(&partial)?.len() >= BYTES,
            "could not unpack the kernel's source tar"
        );
        fs::rename(partial, &path)?;
    }
    Ok(path)
}

/// On the host: the `qemu/run` option that shows the sample to a guest.
pub fn rig_option() -> Result<String> {
    Ok(format!(
        "--input=sample={}",
        on_host()?.with_file_name("").display()
    ))
}

/// In the guest: the tar's first `bytes`. More than the sample has need [`whole_on_host`].
pub fn open(bytes: u64) -> Result<impl Read> {
    let name = if bytes > BYTES { WHOLE_NAME } else { NAME };
    Ok(File::open(Path::new("/mnt/sample").join(name))?.take(bytes))
}

/// In the guest: copies those to a new file.
pub fn copy_to(path: impl AsRef<Path>, bytes: u64) -> Result<()> {
    let mut to = io::BufWriter::with_capacity(MIB as usize, File::create(path)?);
    io::copy(&mut open(bytes)?, &mut to)?;
    to.into_inner()?;
    Ok(())
}
