// SPDX-License-Identifier: GPL-2.0

//! Borrows another NVMe function's CMB, for the files of a device that has none.
//!
//! Each file gets the lender that is nearest to both the device and its drive. All the files that
//! use a lender share one [`Staging`], which goes back with the last of them, or when the lender is
//! unbound. Other kinds of function are passed over, since their resets could not be seen.

use crate::{
    drives::Drives,
    route::{Peer, Reason, Route},
    staging::Staging,
    sys::{
        cmb::Lender,
        file::DataFile,
        pci::{providers, UnbindWatch, Unbinding},
        without_io,
    },
};
use core::ptr;
use kernel::{
    pci,
    prelude::*,
    sync::{aref::ARef, global_lock, Arc},
};

global_lock! {
    // SAFETY: `start` initialises it before anything else here can run.
    unsafe(uninit) static ACCOUNTS: Mutex<KVec<Account>> = KVec::new();
}

/// What has been borrowed from one lender.
struct Account {
    lender: ARef<pci::Device>,
    staging: Arc<Staging>,
    loans: usize,
}

/// One file's use of a lender. It does not hold up the lender's unbinding.
pub(crate) struct Loan(Arc<Staging>);

/// Called once. Loans may be made for as long as the result lives.
#[allow(unsafe_code)]
pub(crate) fn start() -> Result<UnbindWatch> {
    // SAFETY: The module's `init` calls this once.
    unsafe { ACCOUNTS.init() };
    UnbindWatch::start::<Account>()
}

/// The lender that is nearest to `device`.
pub(crate) fn nearest(device: &pci::Device) -> Option<ARef<pci::Device>> {
    let (lender, _) = providers(device).min_by_key(|&(_, hops)| hops)?;
    Some(lender)
}

/// The route between `device` and `file`, with the loan that it rests on. A lender for which
/// `obstacle` gives a reason is passed over.
pub(crate) fn arrange(
    device: &pci::Device,
    file: &DataFile,
    obstacle: impl Fn(&Arc<Staging>) -> Result<Option<Reason>>,
) -> Result<(Route, Option<Loan>)> {
    let drives = Drives::of(file)?;
    let mut reason = Reason::NoCmb;
    let mut offers = KVec::new();
    for (lender, hops) in providers(device) {
        match drives.route(file, &lender) {
            Route::Peer(peer) => {
                let distance = peer.distance.saturating_add(hops);
                offers.push((lender, Peer { distance, ..peer }), GFP_KERNEL)?;
            }
            Route::Host(why) => reason = why,
        }
    }
    // If no lender is live, one that is being reset will be. Until then its windows are refused.
    let mut resting = None;
    while let Some((lender, peer)) = take_nearest(&mut offers) {
        match without_io(|| Loan::new(lender))? {
            Ok(loan) if loan.0.live_resets().is_some() => match obstacle(&loan.0)? {
                None => return Ok((Route::Peer(peer), Some(loan))),
                Some(why) => reason = why,
            },
            Ok(loan) => resting = resting.or(Some((Route::Peer(peer), Some(loan)))),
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

impl Loan {
    fn new(lender: ARef<pci::Device>) -> Result<core::result::Result<Self, Reason>> {
        let mut accounts = ACCOUNTS.lock();
        if let Some(account) = accounts
            .iter_mut()
            .find(|it| ptr::eq(&*it.lender, &*lender))
        {
            account.loans += 1;
            return Ok(Ok(Self(account.staging.clone())));
        }
        // An unbinding that starts after this will find the account, and one that started before
        // makes this fail. Otherwise it would wait for ever for memory that nobody gives back.
        let Some(bound) = Lender::try_lock(&lender) else {
            return Ok(Err(Reason::CmbLost));
        };
        let Some(staging) = Staging::borrowed(&bound)? else {
            return Ok(Err(Reason::NoCmb));
        };
        let account = Account {
            lender: lender.clone(),
            staging: staging.clone(),
            loans: 1,
        };
        accounts.push(account, GFP_KERNEL)?;
        Ok(Ok(Self(staging)))
    }

    pub(crate) fn staging(&self) -> &Staging {
        &self.0
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        Account::close_if(|account| {
            if Arc::ptr_eq(&account.staging, &self.0) {
                account.loans -= 1;
            }
            account.loans == 0
        });
    }
}

impl Account {
    /// Gives back the memory of the first account for which `is_over` holds.
    fn close_if(is_over: impl FnMut(&mut Self) -> bool) {
        let mut accounts = ACCOUNTS.lock();
        let Some(index) = accounts.iter_mut().position(is_over) else {
            return;
        };
        if let Ok(account) = accounts.remove(index) {
            // Under the lock, so that the next account finds the memory free.
            account.staging.revoke();
        }
        if accounts.is_empty() {
            // A static is never dropped, so this is what frees the vector before unloading.
            *accounts = KVec::new();
        }
    }
}

impl Unbinding for Account {
    fn unbinding(function: &pci::Device) {
        Self::close_if(|account| ptr::eq(&*account.lender, function));
    }
}
