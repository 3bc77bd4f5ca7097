// SPDX-License-Identifier: MIT OR Apache-2.0
//! What every job from one source to one destination does before and after its own work.

use std::sync::atomic::Ordering;
use std::time::Instant;

use nvme_csd_programs::Program;

use super::{Endpoint, Error, Options, Report};
use crate::backend::Needs;
use crate::io::{Content, Destination, Guard, JobFile, Sink, Source};
use crate::pipeline::{Pipeline, Pool};
use crate::report::{Action, Loss, Summary};

/// An output that is this many times its source was probably a sparse file.
const SPARSE_RATIO: u64 = 16;

/// A job's open source and destination.
pub(super) struct Pair<'a> {
    pub(super) start: Instant,
    pub(super) source: Source,
    pub(super) sink: Sink<'a>,
    pub(super) writes: Content,
    pub(super) options: &'a Options,
    /// For a job that is one of a batch.
    pub(super) pool: Option<&'a Pool>,
    /// See [`Needs::discards`].
    pub(super) discards: bool,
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
        let (start, source) = (Instant::now(), Source::open(src, options)?);
        let guard = Guard::of(&source, writes, options);
        let sink = dst.map_or(Ok(Sink::Nowhere), |dst| Sink::open(dst, guard))?;
        // Compressed data has no record of holes, so whatever is zeros becomes one.
        if let Some(file) = sink
            .file()
            .filter(|_| writes == Content::Plain && !options.no_sparse)
        {
            file.leave_holes();
        }
        Ok(Self {
            start,
            sink,
            source,
            writes,
            options,
            pool: None,
            discards: false,
        })
    }

    /// Has the job read a snapshot of its source, if its options ask for one.
    pub(super) fn snapshot(self) -> Self {
        let source = self.source.snapshot_if(self.options.snapshot);
        Self { source, ..self }
    }

    /// Opens a pipeline for `programs`, and calls `work`, which gives the size of its output.
    pub(super) fn run(
        self,
        programs: &[&Program],
        work: impl FnOnce(&mut Pipeline<'_>, &Source, &Sink<'_>) -> Result<u64, Error>,
    ) -> Result<Written<'a>, Error> {
        let (source, sink) = (&self.source, &self.sink);
        let needs = Needs {
            discards: self.discards,
            ..Needs::new([&source.file].into_iter().chain(sink.file()), programs)
        };
        let mut pipeline = Pipeline::open(source.file.name(), needs, self.options, self.pool)?;
        let outcome = work(&mut pipeline, source, sink);
        let summary = pipeline.close();
        self.finish(outcome, summary)
    }

    /// Ends a job whose work gave `outcome`, the size of its output.
    pub(super) fn finish(
        self,
        outcome: Result<u64, Error>,
        summary: Summary,
    ) -> Result<Written<'a>, Error> {
        let (start, source) = (self.start, self.source);
        // A changing source also explains whatever else went wrong, such as a bad checksum.
        source.expect_unchanged()?;
        let bytes_out = outcome?;
        source.meter.reach(source.size());
        let mut losses = Vec::from_iter(source.later_writes());
        let missed = |file: &JobFile| file.missed_holes.load(Ordering::Relaxed);
        if self.sink.file().is_some_and(missed) && bytes_out / SPARSE_RATIO > source.size() {
            losses.push(Loss::Holes);
        }
        if self.writes != Content::Compressed {
            losses.extend(self.sink.lost_length(bytes_out));
        }
        let destination = self.sink.finish(bytes_out)?;
        // Not sooner, since reading it back sets its time of access.
        if let Some(destination) = destination.as_ref().filter(|_| source.is_regular()) {
            losses.extend(destination.inherit());
        }
        Ok(Written {
            destination,
            start,
            report: Report {
                snapshot: source.is_snapshot(),
                losses,
                ..Report::new(start, source.size(), bytes_out, summary)
            },
        })
    }
}

impl<'a> Written<'a> {
    /// For a job that had no data to move.
    pub(super) fn without_work(action: Action, destination: Option<Destination<'a>>) -> Self {
        let start = Instant::now();
        let report = Report {
            action,
            ..Report::new(start, 0, 0, Summary::default())
        };
        Self {
            destination,
            start,
            report,
        }
    }

    pub(super) fn publish(mut self) -> Result<Report, Error> {
        let destination = self.destination.take();
        destination.map_or(Ok(()), Destination::publish)?;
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
