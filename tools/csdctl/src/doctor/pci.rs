// SPDX-License-Identifier: MIT OR Apache-2.0
//! Where a device is in the PCIe tree, and what lies between two of them.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, iter};

use crate::sysfs::{name, read};

const EXPRESS_CAPABILITY: u16 = 0x10;
const ACS_CAPABILITY: u16 = 0x0d;
/// Request redirect, completion redirect and egress control: the bits that Linux looks at.
const ACS_REDIRECTS: u16 = 0x04 | 0x08 | 0x20;

/// The functions from a root bus down to a device. Empty for a device that is not on PCI.
#[derive(Clone, Default)]
pub struct Chain {
    /// The root bus, such as `pci0000:00`.
    pub bus: String,
    pub functions: Vec<Function>,
}

#[derive(Clone, Default)]
pub struct Function {
    pub address: String,
    pub bridge: bool,
    /// Its configuration space, of which only root can read more than the header.
    pub config: Vec<u8>,
    /// The type of its IOMMU domain; empty without one.
    pub iommu: String,
}

impl Chain {
    /// For any device in sysfs, by the PCI functions among its ancestors.
    pub fn above(device: &Path) -> Self {
        let device = fs::canonicalize(device).unwrap_or_default();
        let is_function = |path: &&Path| {
            fs::read_link(path.join("subsystem")).is_ok_and(|it| it.ends_with("pci"))
        };
        let mut paths: Vec<_> = device.ancestors().filter(is_function).collect();
        paths.reverse();
        let examine = |path: &&Path| Function {
            address: name(path),
            bridge: read(path.join("class")).starts_with("0x0604"),
            config: fs::read(path.join("config")).unwrap_or_default(),
            iommu: read(path.join("iommu_group/type")),
        };
        let bus = paths.first().and_then(|top| top.parent());
        Self {
            bus: bus.map(name).unwrap_or_default(),
            functions: paths.iter().map(examine).collect(),
        }
    }

    /// The functions that traffic passes if it turns at the nearest common bridge, if there is one.
    pub fn between<'a>(&'a self, other: &'a Self) -> Option<Vec<&'a Function>> {
        let pairs = self.functions.iter().zip(&other.functions);
        let shared = pairs.take_while(|(a, b)| a.address == b.address).count();
        let ours = &self.functions[shared.checked_sub(1)?..];
        Some(ours.iter().chain(&other.functions[shared..]).collect())
    }

    /// Whether an IOMMU translates the device's addresses.
    pub fn is_translated(&self) -> bool {
        let device = self.functions.last();
        device.is_some_and(|device| device.iommu.starts_with("DMA"))
    }
}

impl Function {
    fn word(&self, offset: usize) -> Option<u16> {
        let bytes = self.config.get(offset..)?.first_chunk()?;
        Some(u16::from_le_bytes(*bytes))
    }

    /// Follows a list of capabilities, which the device may have made circular.
    fn find(&self, first: usize, id: u16, mask: u16, next: fn(u16, u16) -> u16) -> Option<usize> {
        let follow = |&at: &usize| Some((next(self.word(at)?, self.word(at + 2)?) & !3).into());
        let list = iter::successors(Some(first), follow);
        list.take(1024)
            .take_while(|&at| at != 0)
            .find(|&at| self.word(at).is_some_and(|word| word & mask == id))
    }

    pub fn is_readable(&self) -> bool {
        self.config.len() >= 256
    }

    /// Whether ACS sends its peer-to-peer traffic up to the host bridge.
    pub fn redirects(&self) -> bool {
        let acs = self.find(0x100, ACS_CAPABILITY, 0xffff, |_, high| high >> 4);
        let control = acs.and_then(|at| self.word(at + 6));
        control.is_some_and(|control| control & ACS_REDIRECTS != 0)
    }

    fn port_type(&self) -> Option<u16> {
        let first = usize::from(self.word(0x34)? & 0xfc);
        let express = self.find(first, EXPRESS_CAPABILITY, 0xff, |low, _| low >> 8)?;
        Some(self.word(express + 2)? >> 4 & 0xf)
    }

    fn describe(&self) -> String {
        let kind = match (self.bridge, self.port_type()) {
            (false, _) => "",
            (true, Some(4)) => " root port",
            (true, Some(5)) => " switch",
            (true, Some(6)) => " switch port",
            (true, _) => " bridge",
        };
        let acs = if self.redirects() {
            " [ACS redirect]"
        } else {
            ""
        };
        let iommu = match &*self.iommu {
            _ if self.bridge => "",
            "" => "",
            "identity" => " [IOMMU passthrough]",
            _ => " [IOMMU translation]",
        };
        format!("{}{kind}{acs}{iommu}", self.address)
    }
}

#[derive(Default)]
struct Branch {
    labels: Vec<String>,
    below: BTreeMap<String, Branch>,
}

impl Branch {
    fn draw(&self, indent: &str, text: &mut String) {
        for (index, (title, branch)) in self.below.iter().enumerate() {
            let last = index + 1 == self.below.len();
            let (twig, stem) = if last {
                ("└─", "   ")
            } else {
                ("├─", "│  ")
            };
            let line = format!("{indent}{twig} {title}  {}", branch.labels.join("; "));
            text.extend([line.trim_end(), "\n"]);
            branch.draw(&format!("{indent}{stem}"), text);
        }
    }
}

/// Draws the part of the tree that leads to these devices, each with its label.
pub fn draw(leaves: &[(&Chain, String)]) -> String {
    let mut buses = BTreeMap::<_, Branch>::new();
    for (chain, label) in leaves.iter().filter(|leaf| !leaf.0.functions.is_empty()) {
        let mut branch = buses.entry(&chain.bus).or_default();
        for function in &chain.functions {
            branch = branch.below.entry(function.describe()).or_default();
        }
        branch.labels.push(label.clone());
    }
    let mut text = String::new();
    for (bus, branch) in buses {
        text += &format!("{bus} host bridge\n");
        branch.draw("", &mut text);
    }
    let mut functions = leaves.iter().flat_map(|leaf| &leaf.0.functions);
    if !functions.all(Function::is_readable) {
        text += "Run as root to see ACS and the kinds of bridge.\n";
    }
    text
}
