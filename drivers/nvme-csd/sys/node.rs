// SPDX-License-Identifier: GPL-2.0

//! A misc device with `poll` and a name made at run time, which `kernel::miscdevice` lacks.

use core::marker::PhantomData;
use kernel::{
    bindings,
    error::{from_result, to_result},
    fs::{
        file::flags::{O_ACCMODE, O_RDWR, O_WRONLY},
        File,
    },
    module::this_module,
    prelude::*,
    str::CString,
    sync::{poll::PollTable, Arc, ArcBorrow},
    types::{ForeignOwnable, NotThreadSafe, Opaque},
};

/// Shows that the current task is in an ioctl of a [`Node`].
pub(crate) struct InIoctl(NotThreadSafe);

/// The state of one open file.
pub(crate) trait OpenFile: Send + Sync + Sized + 'static {
    /// What the node stands for.
    type Device: Send + Sync;

    fn open(device: &Arc<Self::Device>, writable: bool) -> Result<Arc<Self>>;
    fn release(&self);
    fn ioctl(
        this: ArcBorrow<'_, Self>,
        context: &InIoctl,
        command: u32,
        argument: UserPtr,
    ) -> Result<u32>;
    fn poll(&self, file: &File, table: &PollTable<'_>) -> u32;
}

/// A node in `/dev`. Open files outlive it.
///
/// # Invariants
///
/// `inner.misc` is registered.
pub(crate) struct Node<T: OpenFile> {
    inner: Pin<KBox<Inner<T>>>,
}

#[repr(C)]
struct Inner<T: OpenFile> {
    /// First, so that a pointer to it is a pointer to the whole.
    misc: Opaque<bindings::miscdevice>,
    device: Arc<T::Device>,
    _name: CString,
}

// SAFETY: A misc device may be deregistered from any task.
unsafe impl<T: OpenFile> Send for Node<T> {}

impl<T: OpenFile> Node<T> {
    pub(crate) fn register(name: CString, device: Arc<T::Device>) -> Result<Self> {
        let misc = Opaque::new(bindings::miscdevice {
            minor: bindings::MISC_DYNAMIC_MINOR as c_int,
            name: name.as_char_ptr(),
            fops: &Operations::<T>::TABLE,
            ..Default::default()
        });
        let inner = KBox::pin(
            Inner {
                misc,
                device,
                _name: name,
            },
            GFP_KERNEL,
        )?;
        // SAFETY: The structure is pinned, owns its name, and is deregistered before it is freed.
        to_result(unsafe { bindings::misc_register(inner.misc.get()) })?;
        // INVARIANT: The call succeeded.
        Ok(Self { inner })
    }

    pub(crate) fn device(&self) -> &Arc<T::Device> {
        &self.inner.device
    }
}

impl<T: OpenFile> Drop for Node<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant it is registered.
        unsafe { bindings::misc_deregister(self.inner.misc.get()) };
    }
}

struct Operations<T>(PhantomData<T>);

impl<T: OpenFile> Operations<T> {
    const TABLE: bindings::file_operations = bindings::file_operations {
        owner: this_module::<crate::LocalModule>().as_ptr(),
        open: Some(Self::open),
        release: Some(Self::release),
        unlocked_ioctl: Some(Self::ioctl),
        compat_ioctl: bindings::compat_ptr_ioctl,
        poll: Some(Self::poll),
        ..pin_init::zeroed()
    };

    /// # Safety
    ///
    /// Only for `misc_open` to call, on a [`Node<T>`].
    unsafe extern "C" fn open(_: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        from_result(|| {
            // SAFETY: `misc_open` put the misc device there, which starts an `Inner<T>`, and holds
            // the lock that deregistering takes.
            let inner = unsafe { &*(*file).private_data.cast::<Inner<T>>() };
            // SAFETY: The file is valid for the call.
            let mode = unsafe { (*file).f_flags } & O_ACCMODE;
            let state = T::open(&inner.device, mode == O_WRONLY || mode == O_RDWR)?;
            // SAFETY: No one else has the file yet.
            unsafe { (*file).private_data = state.into_foreign() };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only for the VFS to call, as the last call on a file that [`Self::open`] accepted.
    unsafe extern "C" fn release(_: *mut bindings::inode, file: *mut bindings::file) -> c_int {
        // SAFETY: `open` stored this, and nothing uses it again.
        unsafe { Arc::<T>::from_foreign((*file).private_data) }.release();
        0
    }

    /// # Safety
    ///
    /// Only for the VFS to call, on a file that [`Self::open`] accepted.
    unsafe extern "C" fn ioctl(
        file: *mut bindings::file,
        command: c_uint,
        argument: c_ulong,
    ) -> c_long {
        // SAFETY: `open` stored this, and the file is not released during the call.
        let state = unsafe { <Arc<T> as ForeignOwnable>::borrow((*file).private_data) };
        match T::ioctl(
            state,
            &InIoctl(NotThreadSafe),
            command,
            UserPtr::from_addr(argument),
        ) {
            Ok(value) => value as c_long,
            Err(error) => error.to_errno() as c_long,
        }
    }

    /// # Safety
    ///
    /// Only for the VFS to call, on a file that [`Self::open`] accepted.
    unsafe extern "C" fn poll(
        file: *mut bindings::file,
        table: *mut bindings::poll_table,
    ) -> bindings::__poll_t {
        // SAFETY: `open` stored this, and the file is not released during the call.
        let state = unsafe { <Arc<T> as ForeignOwnable>::borrow((*file).private_data) };
        // SAFETY: Both are valid for the call, and polling does not use `fdget_pos`.
        let (file, table) = unsafe { (File::from_raw_file(file), PollTable::from_raw(table)) };
        state.poll(file, &table)
    }
}
