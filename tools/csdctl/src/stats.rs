// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl stats`: one list of metrics, in three formats.

use std::fmt::Write;

use clap::Args;
use nvme_csd::device::{self, Counters, Device, Tally, Totals};
use nvme_csd::job::Reason;
use serde_json::{Map, Value, json};

use crate::console::Console;

#[derive(Args)]
pub struct Format {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print Prometheus's text format, as for the node exporter's textfile collector
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

struct Metric<T> {
    name: &'static str,
    help: &'static str,
    reading: Reading<T>,
}

enum Reading<T> {
    One(fn(&T) -> u64),
    /// With the name of the label that it is split by.
    By(&'static str, fn(&T) -> &Tally),
}
use Reading::{By, One};

const fn metric<T>(name: &'static str, help: &'static str, reading: Reading<T>) -> Metric<T> {
    Metric {
        name,
        help,
        reading,
    }
}

#[rustfmt::skip]
const TOTALS: &[Metric<Totals>] = &[
    metric("jobs", "Finished jobs", By("path", |t| &t.jobs)),
    metric("job_bytes", "Input of finished jobs", By("path", |t| &t.job_bytes)),
    metric("job_fallbacks", "Jobs that were not peer-to-peer", By("reason", |t| &t.job_fallbacks)),
    metric("job_errors", "Jobs that failed", One(|t| t.failed_jobs)),
    metric("kernel_calls", "Calls of other modules that were done", One(|t| t.kernel_done)),
    metric("kernel_no_room", "Calls whose output did not fit", One(|t| t.kernel_no_room)),
    metric("kernel_fallbacks", "Calls left to software", By("reason", |t| &t.kernel_fallbacks)),
];

#[rustfmt::skip]
const PER_DEVICE: &[Metric<Counters>] = &[
    metric("operations", "Loads, program runs and stores", By("outcome", |c| &c.operations)),
    metric("file_bytes", "Bytes moved to and from files", By("path", |c| &c.file_bytes)),
    metric("memory_bytes", "Bytes moved to and from callers' memory", One(|c| c.memory_bytes)),
    metric("staged", "File operations that went through host memory", By("reason", |c| &c.staged)),
    metric("resets", "Controller resets that the driver noticed", One(|c| c.resets)),
];

/// A node's name, such as `nvme-csd0`, and its counters.
type Sample = (String, Counters);

pub fn run(format: &Format, console: &mut Console) {
    let nodes = match device::nodes() {
        Ok(nodes) if nodes.is_empty() => return console.fail(Reason::NoDevice),
        Ok(nodes) => nodes,
        Err(cause) => return console.fail(format_args!("/dev: cannot read: {cause}")),
    };
    let mut samples = Vec::new();
    for node in nodes {
        let name = node.file_name().unwrap_or_default().display().to_string();
        match Device::open(&node).and_then(|device| device.counters()) {
            Ok(counters) => samples.push((name, counters)),
            Err(cause) => console.fail(format_args!("{}: cannot open: {cause}", node.display())),
        }
    }
    let Some((_, Counters { totals, .. })) = samples.first() else {
        return;
    };
    let text = match format {
        Format { json: true, .. } => to_json(totals, &samples).to_string(),
        Format {
            prometheus: true, ..
        } => to_prometheus(totals, &samples),
        _ => to_text(totals, &samples),
    };
    console.print(text.trim_end());
}

fn to_text(totals: &Totals, samples: &[Sample]) -> String {
    fn section<T>(title: &str, metrics: &[Metric<T>], of: &T) -> String {
        let mut text = format!("{title}\n");
        for metric in metrics {
            let value = match metric.reading {
                One(read) => read(of).to_string(),
                By(_, read) => {
                    let counted = read(of).iter().filter(|(_, count)| *count != 0);
                    let parts: Vec<_> = counted
                        .map(|(name, count)| format!("{count} {name}"))
                        .collect();
                    if parts.is_empty() {
                        "0".into()
                    } else {
                        parts.join(", ")
                    }
                }
            };
            let _ = writeln!(text, "  {:<18}{value}", metric.name.replace('_', " "));
        }
        text
    }
    let devices = samples
        .iter()
        .map(|(name, counters)| section(name, PER_DEVICE, counters));
    section("all devices", TOTALS, totals) + &devices.collect::<String>()
}

fn to_json(totals: &Totals, samples: &[Sample]) -> Value {
    fn object<T>(metrics: &[Metric<T>], of: &T) -> Map<String, Value> {
        let value = |metric: &Metric<T>| match metric.reading {
            One(read) => json!(read(of)),
            By(_, read) => read(of).iter().copied().collect(),
        };
        metrics
            .iter()
            .map(|metric| (metric.name.into(), value(metric)))
            .collect()
    }
    let devices = samples
        .iter()
        .map(|(name, counters)| (name.as_str(), object(PER_DEVICE, counters)));
    let mut all = object(TOTALS, totals);
    all.insert("devices".into(), devices.collect());
    all.into()
}

fn to_prometheus(totals: &Totals, samples: &[Sample]) -> String {
    /// A family's lines have to stand together, so it takes every device at once.
    fn family<T>(metric: &Metric<T>, sources: &[(Option<String>, &T)]) -> String {
        let name = format!("nvme_csd_{}_total", metric.name);
        let mut text = format!("# HELP {name} {}.\n# TYPE {name} counter\n", metric.help);
        for (device, of) in sources {
            let mut line = |label: Option<String>, count: u64| {
                let labels: Vec<_> = device.iter().cloned().chain(label).collect();
                let _ = match labels.join(",").as_str() {
                    "" => writeln!(text, "{name} {count}"),
                    labels => writeln!(text, "{name}{{{labels}}} {count}"),
                };
            };
            match metric.reading {
                One(read) => line(None, read(of)),
                By(label, read) => {
                    for (value, count) in read(of) {
                        line(Some(format!("{label}=\"{value}\"")), *count);
                    }
                }
            }
        }
        text
    }
    let devices: Vec<_> = samples
        .iter()
        .map(|(name, counters)| (Some(format!("device=\"{name}\"")), counters))
        .collect();
    let overall = TOTALS
        .iter()
        .map(|metric| family(metric, &[(None, totals)]));
    overall
        .chain(PER_DEVICE.iter().map(|metric| family(metric, &devices)))
        .collect()
}
