// SPDX-License-Identifier: GPL-2.0

//! Borrows another NVMe function's CMB, for the files of a device that has none.
//!
//! That function is the *provider*. All the files that use one provider share one [`CmbPool`], which
//! is freed with the last of them, or when the provider is unbound. Other kinds of function are
//! passed over, since their resets could not be seen.

use super::CmbPool;
use crate::{
    route::Reason,
    sys::{
        cmb::LockedProvider,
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
    unsafe(uninit) static PROVIDERS: Mutex<KVec<Provider>> = KVec::new();
}

/// A provider from which memory has been allocated.
struct Provider {
    provider: ARef<pci::Device>,
    pool: Arc<CmbPool>,
    references: usize,
}

/// One file's use of a provider. It does not hold up the provider's unbinding.
pub(crate) struct ProviderRef(Arc<CmbPool>);

/// Called once. Providers may be used for as long as the result lives.
#[allow(unsafe_code)]
pub(crate) fn start() -> Result<UnbindWatch> {
    // SAFETY: The module's `init` calls this once.
    unsafe { PROVIDERS.init() };
    UnbindWatch::start::<Provider>()
}

/// The provider that is nearest to `device`.
pub(crate) fn nearest(device: &pci::Device) -> Option<ARef<pci::Device>> {
    let (provider, _) = providers(device).min_by_key(|&(_, hops)| hops)?;
    Some(provider)
}

impl ProviderRef {
    /// Gives the reason if the provider has no memory to offer just now.
    pub(crate) fn new(provider: ARef<pci::Device>) -> Result<core::result::Result<Self, Reason>> {
        let mut in_use = PROVIDERS.lock();
        if let Some(entry) = in_use
            .iter_mut()
            .find(|it| ptr::eq(&*it.provider, &*provider))
        {
            entry.references += 1;
            return Ok(Ok(Self(entry.pool.clone())));
        }
        // An unbinding that starts after this will find the entry, and one that started before
        // makes this fail. Otherwise it would wait for ever for memory that nobody gives back.
        let Some(bound) = LockedProvider::try_lock(&provider) else {
            return Ok(Err(Reason::CmbLost));
        };
        let Some(pool) = CmbPool::borrowed(&bound)? else {
            return Ok(Err(Reason::NoCmb));
        };
        let entry = Provider {
            provider: provider.clone(),
            pool: pool.clone(),
            references: 1,
        };
        in_use.push(entry, GFP_KERNEL)?;
        Ok(Ok(Self(pool)))
    }

    pub(crate) fn pool(&self) -> &Arc<CmbPool> {
        &self.0
    }
}

impl Drop for ProviderRef {
    fn drop(&mut self) {
        Provider::close_if(|entry| {
            if Arc::ptr_eq(&entry.pool, &self.0) {
                entry.references -= 1;
            }
            entry.references == 0
        });
    }
}

impl Provider {
    /// Gives back the memory of the first entry for which `is_over` holds.
    fn close_if(is_over: impl FnMut(&mut Self) -> bool) {
        let mut in_use = PROVIDERS.lock();
        let Some(index) = in_use.iter_mut().position(is_over) else {
            return;
        };
        if let Ok(entry) = in_use.remove(index) {
            // Under the lock, so that the next entry finds the memory free.
            entry.pool.revoke();
        }
        if in_use.is_empty() {
            // A static is never dropped, so this is what frees the vector before unloading.
            *in_use = KVec::new();
        }
    }
}

impl Unbinding for Provider {
    fn unbinding(function: &pci::Device) {
        Self::close_if(|entry| ptr::eq(&*entry.provider, function));
    }
}
