// SPDX-License-Identifier: GPL-2.0

//! The character device: a thin front on [`crate::chain`]. See `Documentation/ioctl.md`.

mod calls;
mod completion;
mod counters;
mod describe;
mod handles;
mod queue;
mod submit;
mod user;

use crate::{
    align::Align,
    chain::{buffer::Buffer, codes, program::Program},
    controller::Controller,
    file::{proof::Evidence, Caching, Target},
    quota::Quota,
    route::Route,
    sys::{
        event::Event,
        file::DataFile,
        node::{InIoctl, OpenFile},
    },
    uapi,
};
use calls::Calls;
use handles::Handles;
use kernel::{
    bindings::{POLLHUP, POLLIN, POLLRDNORM},
    fs::File,
    prelude::*,
    sync::{poll::PollTable, Arc, ArcBorrow},
};
use queue::Queue;

// The limits of one open file.
const MAX_OPS: u32 = 1024;
const MAX_BUFFERS: u32 = 1024;
const MAX_FILES: u32 = 1024;
const MAX_PROGRAMS: u32 = 8;
const MAX_STAGED_BYTES: u64 = 64 << 20;

/// One open file.
#[pin_data]
pub(crate) struct Session {
    controller: Arc<Controller>,
    /// An open file that is not writable can only query the device.
    writable: bool,
    memory: Arc<Quota>,
    staged: Arc<Quota>,
    ops: Arc<Quota>,
    /// Counts programs from before they are loaded until their last run has ended.
    images: Arc<Quota>,
    queue: Arc<Queue>,
    calls: Arc<Calls>,
    #[pin]
    buffers: Handles<Buffer>,
    #[pin]
    files: Handles<Target>,
    #[pin]
    programs: Handles<Program>,
}

impl OpenFile for Session {
    type Device = Controller;

    fn open(controller: &Arc<Controller>, writable: bool) -> Result<Arc<Self>> {
        controller.check_present()?;
        let share = if writable {
            controller.users.lock().admit(controller.memory_bytes)?
        } else {
            None
        };
        let (open_file, memory) = share.map(|share| (share.open_file, share.memory)).unzip();
        let queue = Queue::new(controller.clone(), open_file)?;
        let session = try_pin_init!(Self {
            controller: controller.clone(),
            writable,
            memory: Quota::inside(memory, controller.memory_share())?,
            staged: Quota::new(MAX_STAGED_BYTES)?,
            ops: Quota::new(MAX_OPS.into())?,
            images: Quota::new(MAX_PROGRAMS.into())?,
            calls: Calls::new(queue.clone())?,
            queue,
            buffers <- Handles::new(MAX_BUFFERS),
            files <- Handles::new(MAX_FILES),
            programs <- Handles::new(MAX_PROGRAMS),
        });
        Arc::pin_init(session, GFP_KERNEL_ACCOUNT)
    }

    fn release(&self) {
        self.queue.close();
    }

    fn ioctl(
        this: ArcBorrow<'_, Self>,
        context: &InIoctl,
        command: u32,
        argument: UserPtr,
    ) -> Result<u32> {
        match command {
            uapi::IOC_INFO => this.info(argument)?,
            uapi::IOC_COUNTERS => counters::read(&this.controller, argument)?,
            uapi::IOC_PROGRAMS => this.programs(argument)?,
            uapi::IOC_PROGRAM_LIST => this.program_list(argument)?,
            uapi::IOC_PROGRAM_TYPES => this.program_types(argument)?,
            uapi::IOC_ALLOC
            | uapi::IOC_LOAD_PROGRAM
            | uapi::IOC_ADD_FILE
            | uapi::IOC_PROVE_FILE
            | uapi::IOC_SUBMIT
            | uapi::IOC_COUNT_JOB
                if !this.writable =>
            {
                return Err(EBADF)
            }
            uapi::IOC_ALLOC => this.alloc(argument)?,
            uapi::IOC_FREE => this.buffers.remove(user::read(argument)?)?,
            uapi::IOC_ADD_FILE => this.add_file(context, argument)?,
            uapi::IOC_PROVE_FILE => this.prove_file(context, argument)?,
            uapi::IOC_REMOVE_FILE => this.files.remove(user::read(argument)?)?,
            uapi::IOC_LOAD_PROGRAM => this.load_program(argument)?,
            uapi::IOC_UNLOAD_PROGRAM => this.programs.remove(user::read(argument)?)?,
            uapi::IOC_SUBMIT => this.submit(argument)?,
            uapi::IOC_REAP => return this.queue.reap(&user::read(argument)?),
            uapi::IOC_COUNT_JOB => counters::count_job(&user::read(argument)?)?,
            _ => return Err(ENOTTY),
        }
        Ok(0)
    }

    fn poll(&self, file: &File, table: &PollTable<'_>) -> u32 {
        table.register_wait(file, &self.queue.progress);
        table.register_wait(file, &self.controller.hangup);
        let ready = if self.queue.has_completions() {
            POLLIN | POLLRDNORM
        } else {
            0
        };
        ready
            | if self.controller.is_gone() {
                POLLHUP
            } else {
                0
            }
    }
}

impl Session {
    fn alloc(&self, argument: UserPtr) -> Result {
        self.controller.check_present()?;
        let request: uapi::nvme_csd_alloc = user::read(argument)?;
        if request.size == 0 || request.flags != 0 {
            return Err(EINVAL);
        }
        let (controller, quota) = (self.controller.clone(), self.memory.clone());
        let allocate = move || Buffer::zeroed(&controller, request.size, &quota);
        let buffer = self.calls.run(allocate)??;
        self.buffers.insert(buffer, |buffer| {
            user::write(argument, &uapi::nvme_csd_alloc { buffer, ..request })
        })
    }

    fn load_program(&self, argument: UserPtr) -> Result {
        self.controller.check_present()?;
        let request: uapi::nvme_csd_load_program = user::read(argument)?;
        if request.size == 0 || request.flags != 0 || request.reserved != [0; 2] {
            return Err(EINVAL);
        }
        let program = Program::new(
            &self.controller,
            request.code,
            request.size,
            &self.images,
            |image| user::read_bytes(user::pointer(request.image)?, image),
        )?;
        let offer = move || program.offer().map(|()| program);
        let program = self.calls.run(offer)??;
        self.programs.insert(program, |program| {
            user::write(
                argument,
                &uapi::nvme_csd_load_program { program, ..request },
            )
        })
    }

    fn add_file(&self, context: &InIoctl, argument: UserPtr) -> Result {
        let (target, reply) = self.examine_file(context, argument, Evidence::Recorded)?;
        self.files.insert(target, |file| {
            user::write(argument, &uapi::nvme_csd_file { file, ..reply })
        })
    }

    fn prove_file(&self, context: &InIoctl, argument: UserPtr) -> Result {
        let (_, reply) = self.examine_file(context, argument, Evidence::New)?;
        user::write(argument, &reply)
    }

    fn examine_file(
        &self,
        context: &InIoctl,
        argument: UserPtr,
        evidence: Evidence,
    ) -> Result<(Arc<Target>, uapi::nvme_csd_file)> {
        self.controller.check_present()?;
        let request: uapi::nvme_csd_file = user::read(argument)?;
        if request.flags != 0 || request.reserved != [0; 2] {
            return Err(EINVAL);
        }
        let file = DataFile::from_fd(request.fd.try_into().map_err(|_| EBADF)?, context)?;
        let target = Target::new(
            &self.controller,
            file,
            Caching::SmallOrUnaligned,
            evidence,
            || self.calls.acquire(),
            Event::wait_killable,
        )?;
        let (path, reason) = codes::path_and_reason(Some(target.route()));
        let (load_alignment, store_alignment, distance) = match target.route() {
            Route::Peer(peer) => (Align::DWORD.bytes(), peer.write_unit.bytes(), peer.distance),
            Route::Host(_) => (1, 1, 0),
        };
        let reply = uapi::nvme_csd_file {
            file: 0,
            path,
            reason,
            load_alignment,
            store_alignment,
            distance,
            ..request
        };
        Ok((target, reply))
    }
}
