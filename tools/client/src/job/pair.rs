// SPDX-License-Identifier: MIT OR Apache-2.0
//! What every job from one file to another does before and after its own work.

use std::time::Instant;

use nvme_csd_programs::Program;

use super::destination::{Content, Destination};
use super::lanes::Lanes;
use super::report::Course;
use super::sink::Sink;
use super::source::Source;
use super::{Endpoint, Error, Options, Report, read_back};

/// A job's open source and destination.
pub(super) struct Pair<'a> {
    start: Instant,
    pub(super) source: Source,
    pub(super) sink: Sink<'a>,
    options: &'a Options,
}

/// A job that is done, except that its destination may still have no name.
pub(super) struct Written<'a> {
    pub(super) destination: Option<Destination<'a>>,
    start: Instant,
    pub(super) report: Report,
}

impl<'a> Pair<'a> {
    /// With no `dst`, the output is dropped.
    pub(super) fn open(
        src: &Endpoint,
        dst: Option<&Endpoint>,
        writes: Content,
        options: &'a Options,
    ) -> Result<Self, Error> {
        let start = Instant::now();
        let source = Source::open_any(src, options)?;
        let sink = dst.map_or(Ok(Sink::Nowhere), |dst| {
            Sink::open(dst, &source, writes, options)
        })?;
        Ok(Self {
            start,
            source,
            sink,
            options,
        })
    }

    /// Opens the lanes for `programs`, and calls `work`, which gives the size of its output.
    pub(super) fn run(
        self,
        programs: &[&Program],
        work: impl FnOnce(&mut Lanes<'_>, &Source, &Sink<'_>) -> Result<u64, Error>,
    ) -> Result<Written<'a>, Error> {
        let (source, sink, options) = (&self.source, &self.sink, self.options);
        let files: Vec<_> = [&source.file].into_iter().chain(sink.file()).collect();
        let programs = read_back::programs(programs, &files);
        let mut lanes = Lanes::open(source.file.name(), &files, &programs, options)?;
        let outcome = work(&mut lanes, source, sink);
        let course = lanes.close();
        self.finish(outcome, course)
    }

    /// Ends a job whose work gave `outcome`, the size of its output.
    pub(super) fn finish(
        self,
        outcome: Result<u64, Error>,
        course: Course,
    ) -> Result<Written<'a>, Error> {
        let (start, source, sink) = (self.start, self.source, self.sink);
        // A changing source also explains whatever else went wrong, such as a bad checksum.
        source.expect_unchanged()?;
        let bytes_out = outcome?;
        source.meter.reach(source.size());
        Ok(Written {
            destination: sink.finish(bytes_out, &source)?,
            start,
            report: Report::new(start, source.size(), bytes_out, course),
        })
    }
}

impl Written<'_> {
    pub(super) fn publish(mut self) -> Result<Report, Error> {
        self.destination
            .take()
            .map_or(Ok(()), Destination::publish)?;
        Ok(self.into_report())
    }

    /// For a job whose destination has just been published.
    pub(super) fn into_report(mut self) -> Report {
        self.report.elapsed = self.start.elapsed();
        self.report
    }
}

#[cfg(test)]
mod tests;
