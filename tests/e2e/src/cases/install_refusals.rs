// SPDX-License-Identifier: MIT OR Apache-2.0
//! `make` refuses a kernel that it cannot build for, and names the fix. The kernels here are a few files each.

use std::fs;

use anyhow::Result;
use nvme_csd_harness::checkout;
use nvme_csd_harness::command::{Run, stderr};

use crate::registry::tests;
use crate::support::scratch::Scratch;

tests! {
    missing_headers_are_named: [HOST],
    another_series_is_refused: [HOST],
    a_missing_option_is_named: [HOST],
    another_rustc_is_refused: [HOST],
    a_missing_c_compiler_is_named: [HOST],
    missing_or_mismatched_source_is_refused: [HOST],
    a_configuration_that_the_tools_cannot_keep_is_refused: [HOST],
}

const VERSION_H: &str = "headers/include/generated/uapi/linux/version.h";
const CONFIG: &str = "headers/.config";
const MAKEFILE: &str = "source/Makefile";

/// Headers without Rust metadata, and their source, that pass every check until a test spoils them.
struct Kernel(Scratch);

impl Kernel {
    fn new() -> Result<Self> {
        let scratch = Scratch::new()?;
        let rustc = checkout::native("rustc").arg("--version").text()?;
        let config = format!(
            "CONFIG_MODULES=y\nCONFIG_RUST=y\nCONFIG_PCI=y\nCONFIG_NVME_CORE=m\nCONFIG_PCI_P2PDMA=y\n\
             CONFIG_DEBUG_INFO_BTF=y\nCONFIG_CC_VERSION_TEXT=\"gcc-14 (Debian) 14.2.0\"\n\
             CONFIG_RUSTC_VERSION_TEXT=\"{}\"\n",
            rustc.trim()
        );
        let version = "#define LINUX_VERSION_MAJOR 7\n#define LINUX_VERSION_PATCHLEVEL 3\n\
                       #define LINUX_VERSION_SUBLEVEL 1\n";
        let makefile = "VERSION = 7\nPATCHLEVEL = 3\nSUBLEVEL = 1\nolddefconfig:\n\t@true\n";
        fs::create_dir_all(scratch.path("headers/include/generated/uapi/linux"))?;
        fs::create_dir(scratch.path("source"))?;
        for (name, content) in [
            ("headers/Makefile", ""),
            ("headers/Module.symvers", ""),
            (CONFIG, &config),
            (VERSION_H, version),
            (
                "headers/include/generated/utsrelease.h",
                "#define UTS_RELEASE \"7.3.1-test\"\n",
            ),
            (MAKEFILE, makefile),
        ] {
            fs::write(scratch.path(name), content)?;
        }
        Ok(Self(scratch))
    }

    fn edit(self, file: &str, old: &str, new: &str) -> Result<Self> {
        let text = fs::read_to_string(self.0.path(file))?;
        assert!(text.contains(old), "{file} has no {old}");
        fs::write(self.0.path(file), text.replace(old, new))?;
        Ok(self)
    }

    fn is_refused(&self, source: &str, words: &[&str]) -> Result<()> {
        let variables = [
            ("KDIR", "headers"),
            ("KSRC", source),
            ("BUILD", "build"),
            ("CSD_CACHE", "cache"),
        ];
        let output = checkout::native("make")
            .arg("module")
            .args(variables.map(|(name, path)| self.0.variable(name, path)))
            .current_dir(checkout::path(""))
            .attempt()?;
        let message = stderr(&output);
        assert!(!output.status.success(), "{message}");
        for word in words {
            assert!(message.contains(word), "expected '{word}': {message}");
        }
        Ok(())
    }
}

fn missing_headers_are_named() -> Result<()> {
    Kernel(Scratch::new()?).is_refused("source", &["apt install linux-headers-", "set KDIR"])
}

fn another_series_is_refused() -> Result<()> {
    let kernel = Kernel::new()?.edit(VERSION_H, "PATCHLEVEL 3", "PATCHLEVEL 30")?;
    kernel.is_refused("source", &["is Linux 7.30.1", "Install a 7.3 kernel"])
}

fn a_missing_option_is_named() -> Result<()> {
    Kernel::new()?
        .edit(CONFIG, "CONFIG_RUST=y", "# CONFIG_RUST is not set")?
        .edit(CONFIG, "CONFIG_PCI_P2PDMA=y", "")?
        .is_refused("source", &["rebuild this one with CONFIG_RUST=y"])?;
    Kernel::new()?
        .edit(CONFIG, "CONFIG_PCI_P2PDMA=y", "")?
        .is_refused("absent", &["warning", "with CONFIG_PCI_P2PDMA=y"])
}

fn another_rustc_is_refused() -> Result<()> {
    let kernel = Kernel::new()?.edit(CONFIG, "\"rustc 1.", "\"rustc 9.")?;
    let words = ["built with rustc 9.", "/rustc is rustc 1.", "set RUSTC"];
    kernel.is_refused("source", &words)
}

fn a_missing_c_compiler_is_named() -> Result<()> {
    let kernel = Kernel::new()?.edit(CONFIG, "gcc-14", "x86_64-linux-gnu-gcc-99")?;
    kernel.is_refused("source", &["apt install gcc-99"])
}

fn missing_or_mismatched_source_is_refused() -> Result<()> {
    let kernel = Kernel::new()?.edit(MAKEFILE, "SUBLEVEL = 1", "SUBLEVEL = 2")?;
    let mut tar = checkout::native("tar");
    tar.args(["-cJf", "source.tar.xz", "source"]);
    tar.current_dir(&kernel.0.0).bytes()?;
    let mismatch = "is Linux 7.3.2, but the headers are 7.3.1";
    for (source, problem) in [
        ("absent", "no Rust metadata"),
        ("headers", "not a kernel's source"),
        ("source", mismatch),
        ("source.tar.xz", mismatch),
    ] {
        kernel.is_refused(source, &[problem, "apt install linux-source-7.3", "KSRC"])?;
    }
    Ok(())
}

fn a_configuration_that_the_tools_cannot_keep_is_refused() -> Result<()> {
    let kernel = Kernel::new()?.edit(MAKEFILE, "@true", "@sed -i /BTF/d $(O)/.config")?;
    kernel.is_refused("source", &["loses CONFIG_DEBUG_INFO_BTF=y", "pahole"])
}
