// SPDX-License-Identifier: MIT OR Apache-2.0
//! `libnvme-csd.so`: the functions of `<nvme-csd/job.h>`, which documents them.
//!
//! This file turns C's arguments into Rust's. A `request` collects them, and a `job` runs that on a
//! thread of its own, with a `relay` for each stream.
//!
//! # Safety
//!
//! For every function here, a job is null or came from [`csd_job_new`] and has not been freed, a
//! string is null or ends with a NUL, and any other pointer is null or valid for its size.
#![allow(clippy::missing_safety_doc, missing_docs)]

#[forbid(unsafe_code)]
mod failure;
#[forbid(unsafe_code)]
mod job;
#[forbid(unsafe_code)]
mod relay;
#[forbid(unsafe_code)]
mod request;
mod sys;

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;
use std::{ptr, slice};

use failure::Failure;
use job::Job;
use nix::errno::Errno;
use request::{Request, Side};

const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "\0");

/// Does the work of one call. Nothing unwinds out of it, or into it.
fn call<T>(job: Option<&Job>, work: impl FnOnce(&Job) -> Result<T, Errno>) -> Result<T, Errno> {
    let job = job.ok_or(Errno::EINVAL)?;
    if job.is_inherited() {
        return Err(Errno::ECHILD);
    }
    sys::without_pthread_cancel(|| failure::catch(|| work(job)).map_err(|panic| panic.errno)?)
}

fn status(result: Result<(), Errno>) -> c_int {
    result.map_or_else(|errno| -(errno as c_int), |()| 0)
}

fn set_up(job: Option<&Job>, change: impl FnOnce(&mut Request) -> Result<(), Failure>) -> c_int {
    status(call(job, |job| job.set_up(change)))
}

/// # Safety
///
/// `name` is null, or a string that outlives the result.
unsafe fn path<'a>(name: *const c_char) -> Result<&'a Path, Failure> {
    if name.is_null() {
        return Err(Failure::invalid("a path is NULL"));
    }
    // SAFETY: It is not null, so it is a string.
    let name = unsafe { CStr::from_ptr(name) };
    Ok(OsStr::from_bytes(name.to_bytes()).as_ref())
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_version() -> *const c_char {
    VERSION.as_ptr().cast()
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_job_new(operation: c_int) -> Option<Box<Job>> {
    let request = Request::new(operation);
    if request.is_none() {
        Errno::EINVAL.set();
    }
    request.map(|request| Box::new(Job::new(request)))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn csd_job_free(job: *mut Job) {
    // SAFETY: It is null or a live job. One that a child has inherited is left as it is.
    let stopped = call(unsafe { job.as_ref() }, |job| {
        job.stop();
        Ok(())
    });
    if stopped.is_ok() {
        // SAFETY: It is the box that `csd_job_new` gave, and nothing else uses it any more.
        sys::without_pthread_cancel(|| drop(unsafe { Box::from_raw(job) }));
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_job_set(job: Option<&Job>, option: c_int, value: u64) -> c_int {
    set_up(job, |request| request.set(option, value))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn csd_job_use_device(job: Option<&Job>, node: *const c_char) -> c_int {
    // SAFETY: It is null or a string, for as long as this call lasts.
    set_up(job, |request| request.use_device(unsafe { path(node) }?))
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_job_input_fd(job: Option<&Job>, fd: c_int) -> c_int {
    set_up(job, |request| request.add_descriptor(Side::Input, fd, None))
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_job_output_fd(job: Option<&Job>, fd: c_int) -> c_int {
    set_up(job, |request| {
        request.add_descriptor(Side::Output, fd, None)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_job_input_range(job: Option<&Job>, fd: c_int, at: u64, bytes: u64) -> c_int {
    set_up(job, |it| {
        it.add_descriptor(Side::Input, fd, Some((at, bytes)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_job_output_range(job: Option<&Job>, fd: c_int, at: u64, bytes: u64) -> c_int {
    set_up(job, |it| {
        it.add_descriptor(Side::Output, fd, Some((at, bytes)))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn csd_job_input_path(job: Option<&Job>, name: *const c_char) -> c_int {
    // SAFETY: It is null or a string, for as long as this call lasts.
    set_up(job, |it| it.add_path(Side::Input, unsafe { path(name) }?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn csd_job_output_path(job: Option<&Job>, name: *const c_char) -> c_int {
    // SAFETY: It is null or a string, for as long as this call lasts.
    set_up(job, |it| it.add_path(Side::Output, unsafe { path(name) }?))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn csd_job_input_memory(
    job: Option<&Job>,
    data: *const c_void,
    size: usize,
) -> c_int {
    set_up(job, |request| {
        let bytes = match size {
            0 => &[],
            _ if data.is_null() || isize::try_from(size).is_err() => {
                return Err(Failure::invalid("an input in memory is NULL or too long"));
            }
            // SAFETY: It is not null, so it is valid for `size` bytes, which a slice can hold.
            _ => unsafe { slice::from_raw_parts(data.cast(), size) },
        };
        request.add_memory(Side::Input, bytes)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_job_output_memory(job: Option<&Job>) -> c_int {
    set_up(job, |request| request.add_memory(Side::Output, &[]))
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_job_run(job: Option<&Job>) -> c_int {
    status(call(job, |job| job.start().and_then(|_| job.wait(None))))
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_job_start(job: Option<&Job>) -> c_int {
    call(job, Job::start).unwrap_or_else(|errno| status(Err(errno)))
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_job_wait(job: Option<&Job>, timeout_ms: c_int) -> c_int {
    let timeout = u64::try_from(timeout_ms).ok().map(Duration::from_millis);
    status(call(job, |job| job.wait(timeout)))
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_job_cancel(job: Option<&Job>) -> c_int {
    status(call(job, |job| {
        job.cancel();
        Ok(())
    }))
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_job_info(job: Option<&Job>, info: c_int) -> i64 {
    let value = call(job, |job| job.info(info));
    value.map_or_else(|errno| -(errno as i64), u64::cast_signed)
}

#[unsafe(no_mangle)]
pub extern "C" fn csd_job_message(job: Option<&Job>) -> *const c_char {
    match job {
        None => c"the job is NULL".as_ptr(),
        Some(job) if job.is_inherited() => c"the job belongs to the parent process".as_ptr(),
        Some(job) => job.message().as_ptr(),
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn csd_job_data(
    job: Option<&Job>,
    index: usize,
    size: *mut usize,
) -> *const c_void {
    let data = job.filter(|job| !job.is_inherited());
    let data = data.and_then(|job| job.data(index));
    if !size.is_null() {
        // SAFETY: It is not null, so it can be written.
        unsafe { size.write(data.map_or(0, <[u8]>::len)) };
    }
    data.map_or(ptr::null(), |data| data.as_ptr().cast())
}
