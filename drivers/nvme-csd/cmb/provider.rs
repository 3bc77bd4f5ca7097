// SPDX-License-Identifier: GPL-2.0

//! Borrows another NVMe function's CMB, for the files of a device that has none.
//!
//! That function is the *provider*. All the files that use one provider share one [`Staging`], which
//! is freed with the last of them, or when the provider is unbound. Other kinds of function are
//! passed over, since their resets could not be seen.

use super::Staging;
use crate::{
    route::Reason,
    sys::{
        cmb::Lender,
        pci::{providers, UnbindWatch, Unbinding},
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

impl Loan {
    /// Gives the reason if the provider has no memory to offer just now.
    pub(crate) fn new(lender: ARef<pci::Device>) -> Result<core::result::Result<Self, Reason>> {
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

    pub(crate) fn staging(&self) -> &Arc<Staging> {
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
