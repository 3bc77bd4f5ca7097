// SPDX-License-Identifier: GPL-2.0

//! The numbers by which one open file names its objects.

use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};

#[pin_data]
pub(super) struct Handles<T> {
    limit: u32,
    #[pin]
    table: Mutex<Table<T>>,
}

struct Table<T> {
    objects: RBTree<u32, Arc<T>>,
    count: u32,
    /// The latest handle. They count up, so that a stale one does not name a new object.
    last: u32,
}

impl<T> Unpin for Table<T> {}

impl<T> Handles<T> {
    pub(super) fn new(limit: u32) -> impl PinInit<Self> {
        pin_init!(Self {
            limit,
            table <- new_mutex!(Table { objects: RBTree::new(), count: 0, last: 0 }),
        })
    }

    /// Keeps `object` only if `announce` manages to tell the caller its handle.
    pub(super) fn insert(&self, object: Arc<T>, announce: impl FnOnce(u32) -> Result) -> Result {
        let handle = {
            let mut table = self.table.lock();
            if table.count >= self.limit {
                return Err(EDQUOT);
            }
            let handle = (1..=u32::MAX)
                .map(|step| table.last.wrapping_add(step))
                .find(|handle| *handle != 0 && table.objects.get(handle).is_none())
                .ok_or(EDQUOT)?;
            table
                .objects
                .try_create_and_insert(handle, object, GFP_KERNEL_ACCOUNT)?;
            table.count += 1;
            table.last = handle;
            handle
        };
        // Another thread may have guessed the handle and removed it already.
        announce(handle).inspect_err(|_| {
            let _ = self.remove(handle);
        })
    }

    pub(super) fn get(&self, handle: u32) -> Result<Arc<T>> {
        self.table
            .lock()
            .objects
            .get(&handle)
            .cloned()
            .ok_or(ENOENT)
    }

    pub(super) fn remove(&self, handle: u32) -> Result {
        let mut table = self.table.lock();
        let _object = table.objects.remove(&handle).ok_or(ENOENT)?;
        table.count -= 1;
        drop(table);
        Ok(())
    }
}
