// SPDX-License-Identifier: MIT OR Apache-2.0
//! The running kernel, and whether it has the module.

use std::path::Path;

use crate::sysfs::read;

/// The only series that the module builds for.
pub const SERIES: &str = "7.3";

#[derive(Default)]
pub struct Machine {
    pub release: String,
    /// The kernel's configuration; empty if it is not to be found.
    pub config: String,
    pub module_loaded: bool,
    pub module_installed: bool,
    /// The kernel loads only signed modules, as it does under Secure Boot.
    pub wants_signatures: bool,
}

impl Machine {
    pub fn examine() -> Self {
        let release = read("/proc/sys/kernel/osrelease");
        let modules = Path::new("/lib/modules").join(&release);
        let places = [
            format!("/boot/config-{release}").into(),
            modules.join("config"),
            modules.join("build/.config"),
        ];
        let config = places.iter().map(read).find(|text| !text.is_empty());
        let lockdown = read("/sys/kernel/security/lockdown");
        Self {
            release,
            config: config.unwrap_or_default(),
            module_loaded: Path::new("/sys/module/nvme_csd").exists(),
            module_installed: read(modules.join("modules.dep")).contains("/nvme_csd.ko"),
            wants_signatures: read("/sys/module/module/parameters/sig_enforce") == "Y"
                || !(lockdown.is_empty() || lockdown.contains("[none]")),
        }
    }

    pub fn is_supported(&self) -> bool {
        let rest = self.release.strip_prefix(SERIES);
        rest.is_some_and(|rest| !rest.starts_with(|next: char| next.is_ascii_digit()))
    }

    /// Whether the kernel is known to have been built without this option.
    pub fn lacks(&self, option: &str) -> bool {
        let set = format!("{option}=y");
        !self.config.is_empty() && !self.config.lines().any(|line| line == set)
    }

    pub fn describe_kernel(&self) -> String {
        let p2pdma = if self.config.is_empty() {
            "configuration not found"
        } else if self.lacks("CONFIG_PCI_P2PDMA") {
            "without peer-to-peer DMA"
        } else {
            "with peer-to-peer DMA"
        };
        format!("Linux {}, {p2pdma}", self.release)
    }

    pub fn describe_module(&self) -> &'static str {
        match (self.module_loaded, self.module_installed) {
            (true, _) => "loaded",
            (false, true) => "installed, but not loaded",
            (false, false) => "not installed for this kernel",
        }
    }
}
