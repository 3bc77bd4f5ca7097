// SPDX-License-Identifier: GPL-2.0

//! A file that loads and stores can name, with the way that its data takes to one controller.

use crate::{
    controller::Controller,
    failure::Outcome,
    lending::{self, Loan},
    route::Route,
    staging::Staging,
    sys::{
        file::{DataFile, Seeker},
        pci::Function,
    },
};
use core::ops::Range;
use kernel::{
    new_spinlock,
    prelude::*,
    sync::{Arc, SpinLock},
};

#[pin_data]
pub(crate) struct Target {
    pub(crate) file: DataFile,
    pub(crate) route: Route,
    /// If the route goes through the CMB of another function.
    loan: Option<Loan>,
    /// Only on the peer-to-peer route, where a filesystem would zero a hole with the CPU.
    seeker: Option<Seeker>,
    /// Had no hole when it was last looked at. Looking takes time in proportion to the file, and a
    /// hole that is missed is still read correctly.
    #[pin]
    known_data: SpinLock<Range<u64>>,
}

/// What a file holds from some position on, and where that ends.
pub(crate) enum Run {
    Data { end: u64 },
    Hole { end: u64 },
}

impl Target {
    pub(crate) fn new(controller: &Controller, file: DataFile) -> Outcome<Arc<Self>> {
        let (route, loan) = match controller.staging() {
            Ok(staging) => {
                let cmb = staging.arena()?.function().clone();
                (Route::choose(file.facts(&cmb)), None)
            }
            Err(reason) => match Function::of(&controller.link.memory) {
                Some(device) => lending::arrange(&device, &file)?,
                None => (Route::Host(reason), None),
            },
        };
        let seeker = match route {
            Route::Peer(_) => file.seeker()?,
            Route::Host(_) => None,
        };
        let target = pin_init!(Self {
            file,
            route,
            loan,
            seeker,
            known_data <- new_spinlock!(0..0),
        });
        Ok(Arc::pin_init(target, GFP_KERNEL)?)
    }

    /// The CMB that its data goes through on the peer-to-peer route.
    pub(crate) fn staging<'a>(&'a self, controller: &'a Controller) -> Option<&'a Staging> {
        let borrowed = self.loan.as_ref().map(Loan::staging);
        borrowed.or(controller.staging().ok())
    }

    /// Past the end of the file, gives a hole that ends at or before `position`.
    pub(crate) fn run_at(&self, position: u64) -> Result<Run> {
        let Some(seeker) = &self.seeker else {
            return Ok(Run::Data { end: u64::MAX });
        };
        let known = self.known_data.lock().clone();
        if known.contains(&position) {
            return Ok(Run::Data { end: known.end });
        }

        // The size comes first: what a writer appends meanwhile must not pass for a hole.
        let size = self.file.size();
        match seeker.next_data(position)? {
            None => Ok(Run::Hole {
                end: size.min(self.file.size()),
            }),
            Some(end) if end > position => Ok(Run::Hole { end }),
            Some(_) => {
                // If the file has changed since the first look, reading it will tell.
                let hole = seeker.next_hole(position)?.filter(|&hole| hole > position);
                let end = hole.unwrap_or(u64::MAX);
                *self.known_data.lock() = position..end;
                Ok(Run::Data { end })
            }
        }
    }
}
