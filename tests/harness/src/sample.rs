// SPDX-License-Identifier: MIT OR Apache-2.0
//! Realistic input: the start of the kernel's source tar.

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

/// On the host: unpacks the sample unless that is done, and returns its path.
pub fn on_host() -> Result<PathBuf> {
    // Threads would share the partial file.
    static UNPACKING: Mutex<()> = Mutex::new(());
    let _turn = UNPACKING.lock();
    let folder = checkout::path("target/sample");
    let path = folder.join(NAME);
    if !path.exists() {
        fs::create_dir_all(&folder)?;
        let partial = folder.join(format!("partial.{}", process::id()));
        let script = format!("xz -T0 -dc /usr/src/linux-source-*.tar.xz | head -c {BYTES}");
        checkout::native("sh")
            .args(["-c", &script])
            .stdout(File::create(&partial)?)
            .show()?;
        ensure!(
            fs::metadata(&partial)?.len() == BYTES,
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

/// In the guest: the sample's first `bytes`.
pub fn open(bytes: u64) -> Result<impl Read> {
    Ok(File::open(Path::new("/mnt/sample").join(NAME))?.take(bytes))
}

/// In the guest: copies the sample's first `bytes` to a new file.
pub fn copy_to(path: impl AsRef<Path>, bytes: u64) -> Result<()> {
    let mut to = io::BufWriter::with_capacity(MIB as usize, File::create(path)?);
    io::copy(&mut open(bytes)?, &mut to)?;
    to.into_inner()?;
    Ok(())
}
