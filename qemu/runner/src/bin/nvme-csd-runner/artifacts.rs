// SPDX-License-Identifier: MIT OR Apache-2.0
//! The built things that a run uses.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::options::{Kernel, Options, Zfs};
use crate::process;

pub struct Artifacts {
    scripts: PathBuf,
    /// The folder of the programs that cargo built.
    pub programs: PathBuf,
    /// The Debian root.
    pub root: PathBuf,
    pub kernel: PathBuf,
    pub initramfs: PathBuf,
    /// Kbuild's output folder.
    pub modules: PathBuf,
    /// The tree that has the kernel's own modules: the root, unless the kernel came separately.
    pub drivers: PathBuf,
    pub zfs: Option<ZfsArtifacts>,
}

pub struct ZfsArtifacts {
    /// Debian's packages, unpacked.
    pub packages: PathBuf,
    /// The folders of the modules to load, and of Debian's own. They may be the same.
    pub chosen: PathBuf,
    pub stock: PathBuf,
}

impl Artifacts {
    /// Brings the kernel's side up to date. `qemu/run` has seen to the programs, this one among them.
    pub fn build(options: &Options) -> Result<Self> {
        let checkout =
            env::var_os("CSD_CHECKOUT").context("start this program through qemu/run")?;
        let scripts = PathBuf::from(checkout).join("qemu");
        let kernel = match options.kernel {
            Kernel::Stock => "stock",
            Kernel::Debug => "debug",
            Kernel::Lts => "lts",
        };
        let mut paths = process::output(Command::new(scripts.join("initramfs")).arg(kernel))?;
        if options.kernel.has_module() && !options.no_build {
            process::output(Command::new(scripts.join("module")).arg(kernel))?;
        }
        let zfs = options.zfs.map(|zfs| match zfs {
            Zfs::Patched => "patched",
            Zfs::Stock => "stock",
        });
        if let Some(zfs) = zfs {
            paths += &process::output(Command::new(scripts.join("zfs")).arg(zfs))?;
        }
        let path = |name: &str| {
            paths
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
                .map(PathBuf::from)
                .with_context(|| format!("the rig's scripts printed no path for {name}"))
        };
        let zfs = zfs.map(|zfs| {
            anyhow::Ok(ZfsArtifacts {
                packages: path("zfs-packages")?,
                chosen: path(&format!("zfs-{zfs}"))?,
                stock: path("zfs-stock")?,
            })
        });
        Ok(Self {
            scripts,
            programs: env::current_exe()?.with_file_name(""),
            root: path("root")?,
            kernel: path("image")?,
            initramfs: path("initramfs")?,
            modules: path("modules")?,
            drivers: path("drivers")?,
            zfs: zfs.transpose()?,
        })
    }

    /// The profiles that are installed with `csdctl`.
    pub fn profiles(&self) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.scripts.with_file_name("tools/profiles"))?;
        entries.map(|entry| Ok(entry?.path())).collect()
    }

    /// A program of the Debian root, to run on the host.
    pub fn in_root(&self, program: &str) -> Command {
        let mut command = Command::new(self.scripts.join("enter"));
        command.arg(program);
        command
    }
}
