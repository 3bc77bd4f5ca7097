// SPDX-License-Identifier: GPL-2.0

//! A file that loads and stores can name, with the way that its data takes to one controller.

pub(crate) mod drives;
pub(crate) mod proof;
pub(crate) mod transfer;

use crate::{
    align::Align,
    cmb::{provider::ProviderRef, CmbPool},
    controller::Controller,
    failure::Outcome,
    route::{Peer, Reason, Route},
    sys::{
        event::Event,
        file::{blocks::Blocks, Access, DataFile, Seeker},
        pci::providers,
        without_io,
    },
};
use core::ops::Range;
use drives::Drives;
use kernel::{
    new_spinlock, pci,
    prelude::*,
    sync::{aref::ARef, atomic::AtomicFlag, Arc, SpinLock},
};
use proof::{Evidence, Tested};
use transfer::offload::Offload;

#[pin_data]
pub(crate) struct Target {
    pub(crate) file: DataFile,
    route: Route,
    /// The alignment for direct I/O, if data staged in host memory may bypass the page cache.
    pub(crate) direct_unit: Option<Align>,
    /// Set if the file is one of the device's own namespaces, so that its data stays in the device.
    pub(crate) offload: Option<Offload>,
    /// Set if the route goes through the CMB of another function.
    provider_ref: Option<ProviderRef>,
    /// Finds holes on the peer-to-peer route, where a filesystem would zero them with the CPU.
    seeker: Option<Seeker>,
    /// A range that had no hole at the last look. Looking takes time in proportion to the file's
    /// size, and a hole that is missed is still read correctly.
    #[pin]
    known_data: SpinLock<Range<u64>>,
    /// See [`Drives::settled`].
    is_overdue: AtomicFlag,
    /// What its last test block proved. That counts for no other file, since a file's owner can
    /// force the write through the page cache, and so make the test pass.
    #[pin]
    pub(crate) tested: SpinLock<Option<Tested>>,
}

/// Which of the parts that are staged in host memory go through the page cache.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Caching {
    /// Kernel callers are promised this, so that their own cached I/O never races with direct I/O.
    All,
    SmallOrUnaligned,
}

/// What a file holds from some position on, and where that ends.
pub(crate) enum Run {
    Data { end: u64 },
    Hole { end: u64 },
}

impl Target {
    /// Finds the file's route. A worker may have to prove it, or query the device. Then `wait`
    /// waits for that worker, which holds the result of `permit` until it is done.
    pub(crate) fn new<P: Send + 'static>(
        controller: &Arc<Controller>,
        file: DataFile,
        caching: Caching,
        evidence: Evidence,
        permit: impl Fn() -> Result<P>,
        wait: impl Fn(&Event) -> Result,
    ) -> Outcome<Arc<Self>> {
        let blocks = Blocks::of(&file, controller.number());
        // A file has one route, which has to serve its stores too if it may have any.
        let access = file
            .may(Access::Write)
            .map_or(Access::Read, |()| Access::Write);
        let offload = match blocks.filter(|_| Offload::is_offered(controller, access)) {
            Some(blocks) => Offload::arrange(controller, blocks, permit()?, &wait)?,
            None => None,
        };
        let obstacle = |pool: &Arc<CmbPool>| {
            proof::obstacle(controller, pool, &file, evidence, &permit, &wait)
        };
        let (mut route, provider_ref) = match (offload, controller.cmb_pool()) {
            (Some(offload), _) => (Route::Peer(offload.terms()), None),
            (None, Ok(pool)) => {
                let cmb = ARef::from(pool.arena()?.function());
                match Drives::of(&file)?.route(&file, &cmb) {
                    route @ Route::Peer(_) => (obstacle(pool)?.map_or(route, Route::Host), None),
                    route => (route, None),
                }
            }
            (None, Err(reason)) => match controller.namespaces.memory.function() {
                Some(device) => choose_provider(device, &file, obstacle)?,
                None => (Route::Host(reason), None),
            },
        };
        if blocks.is_some() && matches!(route, Route::Host(Reason::Fabrics | Reason::NoCmb)) {
            route = Route::Host(Reason::Unreachable);
        }
        let seeker = match route {
            Route::Peer(_) => file.seeker()?,
            Route::Host(_) => None,
        };
        let target = pin_init!(Self {
            direct_unit: file.direct_unit().filter(|_| caching != Caching::All),
            file,
            route,
            offload,
            provider_ref,
            seeker,
            known_data <- new_spinlock!(0..0),
            is_overdue: AtomicFlag::new(false),
            tested <- new_spinlock!(None),
        });
        Ok(Arc::pin_init(target, GFP_KERNEL)?)
    }

    /// The best route that its loads and stores can take.
    pub(crate) fn route(&self) -> Route {
        self.route
    }

    /// The CMB that its data goes through on the peer-to-peer route.
    pub(crate) fn cmb_pool<'a>(&'a self, controller: &'a Controller) -> Option<&'a CmbPool> {
        let borrowed = self.provider_ref.as_ref().map(ProviderRef::pool);
        borrowed.or(controller.cmb_pool().ok()).map(|pool| &**pool)
    }

    pub(crate) fn drives(&self) -> Outcome<Drives> {
        Drives::settled(&self.file, &self.is_overdue)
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

/// The route between `device` and `file`, with the provider that it uses. It takes the provider
/// that is nearest to both, among those for which `obstacle` gives no reason.
fn choose_provider(
    device: &pci::Device,
    file: &DataFile,
    obstacle: impl Fn(&Arc<CmbPool>) -> Result<Option<Reason>>,
) -> Result<(Route, Option<ProviderRef>)> {
    let drives = Drives::of(file)?;
    let mut reason = Reason::NoCmb;
    let mut offers = KVec::new();
    for (provider, hops) in providers(device) {
        match drives.route(file, &provider) {
            Route::Peer(peer) => {
                let distance = peer.distance.saturating_add(hops);
                offers.push((provider, Peer { distance, ..peer }), GFP_KERNEL)?;
            }
            Route::Host(why) => reason = why,
        }
    }
    // If no provider is live, use one that is being reset. It gives no windows until it is back.
    let mut resting = None;
    while let Some((provider, peer)) = take_nearest(&mut offers) {
        match without_io(|| ProviderRef::new(provider))? {
            Ok(provider_ref) if provider_ref.pool().live_resets().is_some() => {
                match obstacle(provider_ref.pool())? {
                    None => return Ok((Route::Peer(peer), Some(provider_ref))),
                    Some(why) => reason = why,
                }
            }
            Ok(provider_ref) => resting = resting.or(Some((Route::Peer(peer), Some(provider_ref)))),
            Err(why) => reason = why,
        }
    }
    Ok(resting.unwrap_or((Route::Host(reason), None)))
}

fn take_nearest(offers: &mut KVec<(ARef<pci::Device>, Peer)>) -> Option<(ARef<pci::Device>, Peer)> {
    let distances = offers.iter().map(|(_, peer)| peer.distance);
    let (index, _) = distances.enumerate().min_by_key(|&(_, hops)| hops)?;
    offers.remove(index).ok()
}
