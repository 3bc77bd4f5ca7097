// SPDX-License-Identifier: MIT OR Apache-2.0
//! The windows that this process has in one CMB, and the routes to it that have passed a proof.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::controller::Controller;
use super::{MAX_UNIT, Provider, Window};
use crate::device::{Failure, Staging};

/// A window is this part of its CMB, within the two limits.
const WINDOWS: u64 = 16;
const MIN_WINDOW_BYTES: u64 = 2 * MAX_UNIT;
const MAX_WINDOW_BYTES: u64 = 4 << 20;
/// When no window has come back for this long, data goes through host memory instead.
const STUCK: Duration = Duration::from_secs(5);
/// Nothing tells of the CMB that another process frees.
const POLL: Duration = Duration::from_millis(50);

static POOLS: Mutex<Vec<Weak<CmbPool>>> = Mutex::new(Vec::new());

pub(crate) struct CmbPool {
    pub(super) provider: Provider,
    windows: Mutex<Windows>,
    returned: Condvar,
    pub(super) proofs: Mutex<HashSet<Proof>>,
}

#[derive(Default)]
struct Windows {
    idle: Vec<Window>,
    /// Those that are in use count too.
    mapped: usize,
    returns: u64,
}

/// Test data got between a drive and the CMB. That holds until either of them is reset.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Proof {
    pub(super) drive: Controller,
    /// The counts of the drive and of the provider.
    pub(super) resets: [Option<u64>; 2],
    pub(super) is_store: bool,
}

impl CmbPool {
    /// The one that all threads share. It maps nothing until it is used.
    pub(crate) fn of(provider: Provider) -> Arc<Self> {
        let mut pools = POOLS.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        let shared = pools
            .iter()
            .filter_map(Weak::upgrade)
            .find(|pool| pool.provider == provider);
        shared.unwrap_or_else(|| {
            let pool = Arc::new(Self {
                provider,
                windows: Mutex::default(),
                returned: Condvar::new(),
                proofs: Mutex::default(),
            });
            pools.push(Arc::downgrade(&pool));
            pool
        })
    }

    /// Calls `work` with a window. If the CMB is reset meanwhile, this fails whatever `work` says.
    pub(crate) fn with_window<T>(
        &self,
        work: impl FnOnce(&Window) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let window = self.take().map_err(Failure::NotP2p)?;
        let outcome = work(&window);
        let is_intact = window.is_intact();
        let mut windows = self.windows.lock();
        windows.returns += 1;
        self.returned.notify_one();
        if is_intact {
            windows.idle.push(window);
            return outcome;
        }
        windows.mapped -= 1;
        drop(window);
        Err(Failure::NotP2p(Staging::CmbLost))
    }

    fn take(&self) -> Result<Window, Staging> {
        let mut windows = self.windows.lock();
        let (mut returns, mut since) = (windows.returns, Instant::now());
        loop {
            while let Some(window) = windows.idle.pop() {
                if window.is_intact() {
                    return Ok(window);
                }
                windows.mapped -= 1;
            }
            if let Some(window) = self.map(windows.mapped == 0)? {
                windows.mapped += 1;
                return Ok(window);
            }
            if returns != windows.returns {
                (returns, since) = (windows.returns, Instant::now());
            } else if since.elapsed() > STUCK {
                return Err(Staging::CmbBusy);
            }
            self.returned.wait_for(&mut windows, POLL);
        }
    }

    /// Any window but the first leaves half of the CMB free, so that other processes get their first.
    fn map(&self, is_first: bool) -> Result<Option<Window>, Staging> {
        let size = self.provider.size();
        let mut bytes = (size / WINDOWS).clamp(MIN_WINDOW_BYTES, MAX_WINDOW_BYTES);
        if !is_first && self.provider.available() < size / 2 + bytes {
            return Ok(None);
        }
        while bytes >= MIN_WINDOW_BYTES {
            match Window::map(&self.provider, (bytes - bytes % MAX_UNIT) as usize) {
                Ok(window) => return Ok(Some(window)),
                Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory => bytes /= 2,
                Err(_) if is_first => return Err(Staging::NoCmb),
                Err(_) => break,
            }
        }
        Ok(None)
    }
}
