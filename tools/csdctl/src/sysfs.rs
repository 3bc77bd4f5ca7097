// SPDX-License-Identifier: MIT OR Apache-2.0
//! What the inbox NVMe driver shows in sysfs. It needs neither the module nor any privilege.

use std::fs;
use std::path::{Path, PathBuf};

const CSI_MEMORY: u8 = 3;
const CSI_COMPUTE: u8 = 4;

/// An attribute's value; empty if it cannot be read.
pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

/// The paths in a folder, with `nvme2` before `nvme10`; none if it cannot be read.
pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort_by_cached_key(|path| (path.as_os_str().len(), path.clone()));
    paths
}

/// The last part of a path.
pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().display().to_string()
}

pub struct Controller(pub PathBuf);

pub struct Namespace {
    pub nsid: u32,
    /// Its command set identifier.
    pub csi: u8,
    /// The size of its block device; 0 if it has none.
    pub bytes: u64,
}

impl Controller {
    pub fn all() -> Vec<Self> {
        entries("/sys/class/nvme").into_iter().map(Self).collect()
    }

    pub fn numbered(number: u32) -> Self {
        Self(format!("/sys/class/nvme/nvme{number}").into())
    }

    pub fn name(&self) -> String {
        name(&self.0)
    }

    pub fn serial(&self) -> String {
        read(self.0.join("serial"))
    }

    /// The node that the module gives it, if it binds to it.
    pub fn node(&self) -> PathBuf {
        Path::new("/dev").join(self.name().replace("nvme", "nvme-csd"))
    }

    pub fn namespaces(&self) -> Vec<Namespace> {
        let describe = |disk: &PathBuf| {
            let sectors: u64 = read(disk.join("size")).parse().ok()?;
            Some(Namespace {
                nsid: read(disk.join("nsid")).parse().ok()?,
                csi: read(disk.join("csi")).parse().ok()?,
                bytes: sectors.saturating_mul(512),
            })
        };
        let mut namespaces: Vec<_> = entries(&self.0).iter().filter_map(describe).collect();
        namespaces.sort_by_key(|namespace| namespace.nsid);
        namespaces
    }

    pub fn is_computational(&self) -> bool {
        self.namespaces().iter().any(|it| it.csi == CSI_COMPUTE)
    }

    /// Such as `live`, `resetting` or `connecting`.
    pub fn state(&self) -> String {
        read(self.0.join("state"))
    }

    /// For a controller on a fabric, its transport and address, such as `tcp 127.0.0.1:4420`.
    pub fn target(&self) -> Option<String> {
        let (transport, fields) = (read(self.0.join("transport")), read(self.0.join("address")));
        let field = |name| fields.split(',').find_map(|field| field.strip_prefix(name));
        let address = field("traddr=")?;
        Some(match field("trsvcid=") {
            Some(port) if address.contains(':') => format!("{transport} [{address}]:{port}"),
            Some(port) => format!("{transport} {address}:{port}"),
            None => format!("{transport} {address}"),
        })
    }

    /// The CMBSZ register; 0 without a CMB.
    pub fn cmbsz(&self) -> u32 {
        read(self.0.join("cmbsz")).parse().unwrap_or(0)
    }

    /// The size of the CMB, if the kernel has taken it as peer-to-peer memory; else 0.
    pub fn cmb_bytes(&self) -> u64 {
        read(self.0.join("device/p2pmem/size")).parse().unwrap_or(0)
    }
}

impl Namespace {
    pub fn kind(&self) -> &'static str {
        match self.csi {
            0 => "block",
            1 => "key-value",
            2 => "zoned",
            CSI_MEMORY => "memory",
            CSI_COMPUTE => "compute",
            _ => "unknown",
        }
    }
}
