// SPDX-License-Identifier: GPL-2.0

//! A client's own program, and the name of one that an operation runs.

use crate::{
    align::Align,
    controller::{downloads::Image, epoch::retry_after_reset, Controller},
    failure::Failure,
    nvme::status::Status,
    quota::{Charge, Quota},
};
use kernel::{prelude::*, sync::Arc};

/// Bounds the host memory that one program holds.
const MAX_BYTES: u64 = 4 << 20;

/// What an operation runs.
pub(crate) enum Code {
    /// A device-defined program, by its identifier.
    BuiltIn(u64),
    /// The same, by its index.
    Indexed(u16),
    /// With the handle that its owner knows it by.
    Loaded(Arc<Program>, u32),
}

/// A client's program. The module keeps its image, and loads it whenever the device lacks it.
pub(crate) struct Program {
    controller: Arc<Controller>,
    pub(crate) image: Image,
    _charge: Charge,
}

impl Drop for Program {
    fn drop(&mut self) {
        self.controller.forget(&self.image);
    }
}

impl Program {
    /// The size of the largest program that `controller` accepts.
    pub(crate) fn max_bytes(controller: &Controller) -> u32 {
        let limits = controller.namespaces.compute_limits;
        let most = |unit: Align| unit.down(limits.program_bytes.min(MAX_BYTES));
        limits.load_unit.map_or(0, most) as u32
    }

    /// Makes a program of `size` bytes, which `fill` writes. It sends no command.
    pub(crate) fn new(
        controller: &Arc<Controller>,
        type_code: u32,
        size: u32,
        quota: &Arc<Quota>,
        fill: impl FnOnce(&mut [u8]) -> Result,
    ) -> Result<Arc<Self>> {
        let type_code = u8::try_from(type_code).map_err(|_| EINVAL)?;
        let epoch = controller.latest_epoch();
        let is_offered = epoch.program_types.iter().any(|it| it.code == type_code);
        let unit = controller.namespaces.compute_limits.load_unit;
        let unit = unit.filter(|_| is_offered).ok_or(EOPNOTSUPP)?;
        if size > Self::max_bytes(controller) {
            return Err(E2BIG);
        }
        let _charge = quota.charge(1).ok_or(EDQUOT)?;
        let padded = unit.up(size.into()) as usize;
        let mut bytes = KVVec::zeroed(padded, GFP_KERNEL_ACCOUNT | __GFP_NOWARN)?;
        fill(bytes.get_mut(..size as usize).ok_or(ERANGE)?)?;
        let program = Self {
            controller: controller.clone(),
            image: Image::new(type_code, bytes),
            _charge,
        };
        Ok(Arc::new(program, GFP_KERNEL_ACCOUNT)?)
    }

    /// Loads the program now, to learn whether the device accepts it. Only a worker may call it.
    pub(crate) fn offer(&self) -> Result {
        let controller = &self.controller;
        let load = || controller.guarded(|epoch| controller.resident(epoch, &self.image).map(drop));
        retry_after_reset(load).map_err(|failure| match failure {
            Failure::Device(Status::INVALID_PROGRAM_DATA) => ENOEXEC,
            Failure::Device(Status::PROGRAM_TOO_BIG | Status::MAXIMUM_PROGRAM_BYTES) => E2BIG,
            failure => failure.into(),
        })
    }
}
