// SPDX-License-Identifier: MIT OR Apache-2.0

//! The `profile` setting: which kind of computational device to emulate.

use anyhow::Result;

use super::settings::Settings;
use crate::capabilities::Capabilities;
use crate::namespace::ProgramSet;

/// The settings that `profile=plain` implies. Scripts outside this project rely on them.
const PLAIN_SETTINGS: &str = "memory=4M,mdts=128K,sgl=off,mrsg=9,maxmemr=4,maxmemrs=8,maxact=2,\
    fill=off,memory-copy=off,nvm-copy=off,ebpf=off,short-engine=off";

const ON_OR_OFF: [(&str, bool); 2] = [("on", true), ("off", false)];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Profile {
    /// This project's programs, and every optional command.
    Full,
    /// A stand-in for another vendor's drive.
    Plain,
}

impl Profile {
    /// Reads the profile, and adds its values for the keys that `settings` lacks.
    pub(super) fn apply(settings: &mut Settings<'_>) -> Result<Self> {
        let profiles = [("full", Self::Full), ("plain", Self::Plain)];
        let profile = settings.choice("profile", &profiles)?;
        if profile == Self::Plain {
            settings.add_defaults(Settings::parse(PLAIN_SETTINGS)?);
        }
        Ok(profile)
    }

    pub(super) fn programs(self) -> ProgramSet {
        match self {
            Self::Full => ProgramSet::BuiltIn,
            Self::Plain => ProgramSet::Plain,
        }
    }

    pub(super) fn capabilities(self, settings: &mut Settings<'_>) -> Result<Capabilities> {
        Ok(Capabilities {
            model: match self {
                Self::Full => Capabilities::default().model,
                Self::Plain => "Plain CSD",
            },
            fill: settings.choice("fill", &ON_OR_OFF)?,
            memory_copy: settings.choice("memory-copy", &ON_OR_OFF)?,
            nvm_copy: settings.choice("nvm-copy", &ON_OR_OFF)?,
            shared_memory: settings.choice("shared-memory", &[("off", false), ("on", true)])?,
            zeroes_memory: self == Self::Full,
        })
    }
}
