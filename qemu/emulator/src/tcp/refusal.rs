// SPDX-License-Identifier: MIT OR Apache-2.0

//! The reasons for which a Connect command fails.

use crate::nvme::Status;

/// Why Connect fails.
pub(super) enum Refusal {
    Status(Status),
    Format,
    /// The field at this offset of the command is invalid.
    Command(u16, &'static str),
    /// The same for its data.
    Data(u16, &'static str),
    Unlisted,
    /// The host may try again.
    Busy(&'static str),
    /// The device has been pulled.
    Absent,
}
