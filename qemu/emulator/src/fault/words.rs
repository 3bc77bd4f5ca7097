// SPDX-License-Identifier: MIT OR Apache-2.0

//! Parses the arguments of `rigctl fault`.

use std::num::NonZeroU64;

use super::{Fault, Faults, Lie, Point, Schedule, Target};

const KINDS: &[(&str, Fault)] = &[
    ("drop", Fault::Drop),
    ("corrupt", Fault::Corrupt),
    ("overlong", Fault::Overlong),
    ("no-result", Fault::NoResult),
    ("hold", Fault::Hold),
    ("fail", Fault::Fail),
    ("stall", Fault::Stall),
    ("detach", Fault::Detach),
    ("reset", Fault::Reset),
    ("cut", Fault::Cut),
    ("pull", Fault::Pull),
];

const POINTS: &[(&str, Point)] = &[
    ("run", Point::Run),
    ("command", Point::Command),
    ("read", Point::Read),
    ("write", Point::Write),
];

const LIES: &[(&str, Lie)] = &[
    ("huge-unit", Lie::HugeUnit),
    ("no-memory", Lie::NoMemory),
    ("more-memory", Lie::MoreMemory),
    ("huge-memory", Lie::HugeMemory),
    ("no-programs", Lie::NoPrograms),
    ("more-programs", Lie::MorePrograms),
    ("huge-programs", Lie::HugePrograms),
    ("all-reachable", Lie::AllReachable),
];

impl Faults {
    /// Carries out `rigctl fault KIND WORDS...`. `serials` are the serial numbers of the devices
    /// that exist.
    pub fn obey(&self, kind: &str, words: &[&str], serials: &[&str]) -> Result<(), String> {
        match (kind, words) {
            ("lie", [lie]) => self.tell(choose(LIES, lie, "a lie")?),
            ("lie", _) => return Err("'fault lie' takes the name of one lie".into()),
            ("keep-memory", []) => self.keep_memory(),
            ("keep-memory", _) => return Err("'fault keep-memory' takes no options".into()),
            ("dead-cmb", []) => serials.iter().for_each(|serial| self.kill_cmb(serial)),
            ("dead-cmb", ["--on", serial]) => self.kill_cmb(device(serials, serial)?),
            ("dead-cmb", _) => return Err("'fault dead-cmb' takes only --on SERIAL".into()),
            _ => {
                let fault = choose(KINDS, kind, "a kind of fault")?;
                let (schedule, target) = options(fault, words, serials)?;
                if !fault.can_strike(target.point) {
                    return Err(format!("'{kind}' cannot strike at that kind of command"));
                }
                self.aim(fault, schedule, target);
            }
        }
        Ok(())
    }
}

fn options(fault: Fault, words: &[&str], serials: &[&str]) -> Result<(Schedule, Target), String> {
    let (mut schedule, mut target) = (None, Target::default());
    if fault == Fault::Drop {
        target.point = Point::Read;
    }
    let mut words: Vec<_> = words.iter().flat_map(|word| word.split('=')).collect();
    // The only option that has no value.
    target.peer = words.extract_if(.., |word| *word == "--peer").count() > 0;
    for option in words.chunks(2) {
        match *option {
            ["--after" | "--every", _] if schedule.is_some() => {
                return Err("a fault takes either --after N or --every N".into());
            }
            ["--after", count] => schedule = Some(Schedule::After(number(count)?)),
            ["--every", count] => schedule = Some(Schedule::Every(number(count)?)),
            ["--at", point] => target.point = choose(POINTS, point, "a kind of command")?,
            ["--on", serial] => target.serial = Some(device(serials, serial)?.into()),
            ["--path", path] => target.path = Some(choose(&[("1", 1), ("2", 2)], path, "1 or 2")?),
            ["--min-bytes", bytes] => target.min_bytes = number(bytes)?.get(),
            _ => return Err(format!("'{}' is not an option", option.join(" "))),
        }
    }
    if (target.min_bytes > 0 || target.peer) && target.point == Point::Run {
        return Err("--min-bytes and --peer go with --at read, write or command".into());
    }
    Ok((schedule.unwrap_or(Schedule::After(NonZeroU64::MIN)), target))
}

fn device<'a>(serials: &[&str], serial: &'a str) -> Result<&'a str, String> {
    if !serials.contains(&serial) {
        let serials = serials.join(", ");
        return Err(format!("no device is called '{serial}', only {serials}"));
    }
    Ok(serial)
}

fn choose<T: Copy>(choices: &[(&str, T)], word: &str, what: &str) -> Result<T, String> {
    let chosen = choices.iter().find(|(name, _)| *name == word);
    Ok(chosen.ok_or(format!("'{word}' is not {what}"))?.1)
}

fn number(text: &str) -> Result<NonZeroU64, String> {
    let number = text.parse();
    number.map_err(|_| format!("'{text}' is not a number from 1 up"))
}
