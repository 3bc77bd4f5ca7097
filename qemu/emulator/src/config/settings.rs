// SPDX-License-Identifier: MIT OR Apache-2.0

//! A list of the form `key=value,key=value`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU64;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::timing::Rate;

const UNITS: [(&str, u32); 4] = [("G", 30), ("M", 20), ("K", 10), ("", 0)];

pub(super) struct Settings<'a> {
    unread: BTreeMap<&'a str, &'a str>,
    known: Vec<&'static str>,
}

impl<'a> Settings<'a> {
    /// Of two values for one key, the later wins.
    pub(super) fn parse(text: &'a str) -> Result<Self> {
        let split = |item: &'a str| {
            let pair = item.split_once('=');
            pair.with_context(|| format!("'{item}' is not of the form key=value"))
        };
        Ok(Self {
            unread: text.split(',').map(split).collect::<Result<_>>()?,
            known: Vec::new(),
        })
    }

    /// Adds the values of `defaults` for the keys that have none.
    pub(super) fn add_defaults(&mut self, defaults: Self) {
        for (key, value) in defaults.unread {
            self.unread.entry(key).or_insert(value);
        }
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.unread.contains_key(key)
    }

    pub(super) fn take(&mut self, key: &'static str) -> Option<&'a str> {
        self.known.push(key);
        self.unread.remove(key)
    }

    pub(super) fn path(&mut self, key: &'static str) -> Result<PathBuf> {
        let path = self.take(key).filter(|path| !path.is_empty());
        Ok(path
            .with_context(|| format!("{key}=PATH is missing"))?
            .into())
    }

    /// The first of `choices` is the default.
    pub(super) fn choice<T: Copy, const N: usize>(
        &mut self,
        key: &'static str,
        choices: &[(&str, T); N],
    ) -> Result<T> {
        let names = choices.map(|(name, _)| name);
        let text = self.take(key).unwrap_or(names[0]);
        let chosen = choices.iter().find(|(name, _)| *name == text);
        let chosen = chosen.with_context(|| format!("{key} must be {}", names.join(" or ")))?;
        Ok(chosen.1)
    }

    pub(super) fn number<T: FromStr + PartialOrd + Display>(
        &mut self,
        key: &'static str,
        allowed: RangeInclusive<T>,
        default: T,
    ) -> Result<T> {
        Ok(self.optional_number(key, allowed)?.unwrap_or(default))
    }

    pub(super) fn optional_number<T: FromStr + PartialOrd + Display>(
        &mut self,
        key: &'static str,
        allowed: RangeInclusive<T>,
    ) -> Result<Option<T>> {
        let parse = |text: &str| {
            let number = text.parse().ok().filter(|number| allowed.contains(number));
            let (least, most) = (allowed.start(), allowed.end());
            number.with_context(|| format!("{key} must be a number from {least} to {most}"))
        };
        self.take(key).map(parse).transpose()
    }

    pub(super) fn size(
        &mut self,
        key: &'static str,
        allowed: RangeInclusive<u64>,
        default: u64,
    ) -> Result<u64> {
        let size = self.take(key).map_or(Some(default), parse_size);
        size.filter(|size| allowed.contains(size)).with_context(|| {
            let (least, most) = (show_size(*allowed.start()), show_size(*allowed.end()));
            format!("{key} must be a size from {least} to {most}")
        })
    }

    /// Reads a rate in bytes per second. A missing value, or 0, means no limit.
    pub(super) fn rate(&mut self, key: &'static str) -> Result<Option<Rate>> {
        let bytes = self.take(key).map_or(Some(0), parse_size);
        let bytes = bytes.filter(|&bytes| bytes == 0 || bytes >= 64 << 10);
        let bytes = bytes.with_context(|| {
            format!("{key} must be bytes a second, such as 20M and at least 64K, or 0 for no limit")
        })?;
        Ok(NonZeroU64::new(bytes).map(Rate))
    }

    /// The default is 0.
    pub(super) fn time(&mut self, key: &'static str) -> Result<Duration> {
        let time = self.take(key).map_or(Some(Duration::ZERO), parse_time);
        time.filter(|&time| time <= Duration::from_secs(10))
            .with_context(|| format!("{key} must be a time such as 80us or 2ms, up to 10000ms"))
    }

    /// Fails if a key was never asked for.
    pub(super) fn finish(mut self) -> Result<()> {
        self.known.sort_unstable();
        match self.unread.keys().next() {
            Some(key) => bail!(
                "unknown key '{key}': the keys are {}",
                self.known.join(", ")
            ),
            None => Ok(()),
        }
    }
}

fn parse_size(text: &str) -> Option<u64> {
    let text = text.to_ascii_uppercase();
    let split = |&(unit, shift): &(&str, u32)| Some((text.strip_suffix(unit)?, shift));
    let (digits, shift) = UNITS.iter().find_map(split)?;
    digits.parse::<u64>().ok()?.checked_mul(1 << shift)
}

fn parse_time(text: &str) -> Option<Duration> {
    match (text.strip_suffix("us"), text.strip_suffix("ms")) {
        (Some(digits), _) => digits.parse().ok().map(Duration::from_micros),
        (_, Some(digits)) => digits.parse().ok().map(Duration::from_millis),
        _ => (text == "0").then_some(Duration::ZERO),
    }
}

fn show_size(size: u64) -> String {
    let unit = UNITS.into_iter().find(|(_, shift)| size >> shift > 0);
    let (unit, shift) = unit.unwrap_or_default();
    format!("{}{unit}", size >> shift)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::Settings;

    #[test]
    fn rates_and_times_are_read_in_their_units() {
        let mut settings = Settings::parse("a=20M,b=0,c=80us,d=2ms,e=0").unwrap();
        let rates = ["a", "b", "z"].map(|key| settings.rate(key).unwrap());
        let rates = rates.map(|rate| rate.map(|rate| rate.0.get()));
        assert_eq!(rates, [Some(20 << 20), None, None]);
        let times = ["c", "d", "e", "z"].map(|key| settings.time(key).unwrap());
        assert_eq!(times, [80, 2000, 0, 0].map(Duration::from_micros));
    }
}
