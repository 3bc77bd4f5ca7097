// SPDX-License-Identifier: MIT OR Apache-2.0

//! Opcodes, by command set.

pub(crate) mod admin {
    pub(crate) const DELETE_SQ: u8 = 0x00;
    pub(crate) const CREATE_SQ: u8 = 0x01;
    pub(crate) const GET_LOG_PAGE: u8 = 0x02;
    pub(crate) const DELETE_CQ: u8 = 0x04;
    pub(crate) const CREATE_CQ: u8 = 0x05;
    pub(crate) const IDENTIFY: u8 = 0x06;
    pub(crate) const ABORT: u8 = 0x08;
    pub(crate) const SET_FEATURES: u8 = 0x09;
    pub(crate) const GET_FEATURES: u8 = 0x0a;
    pub(crate) const EVENT_REQUEST: u8 = 0x0c;
    pub(crate) const KEEP_ALIVE: u8 = 0x18;
    pub(crate) const LOAD_PROGRAM: u8 = 0x85;
    pub(crate) const PROGRAM_ACTIVATION: u8 = 0x88;
    pub(crate) const RANGE_SET: u8 = 0x89;
}

/// One opcode, and the command types under it.
pub(crate) mod fabrics {
    pub(crate) const OPCODE: u8 = 0x7f;
    pub(crate) const PROPERTY_SET: u8 = 0x00;
    pub(crate) const CONNECT: u8 = 0x01;
    pub(crate) const PROPERTY_GET: u8 = 0x04;
    pub(crate) const AUTH_SEND: u8 = 0x05;
    pub(crate) const AUTH_RECEIVE: u8 = 0x06;
}

/// The same in every I/O command set.
pub(crate) const FLUSH: u8 = 0x00;

pub(crate) mod block {
    pub(crate) const WRITE: u8 = 0x01;
    pub(crate) const READ: u8 = 0x02;
    pub(crate) const COMPARE: u8 = 0x05;
    pub(crate) const WRITE_ZEROES: u8 = 0x08;
    pub(crate) const DATASET_MANAGEMENT: u8 = 0x09;
    pub(crate) const COPY: u8 = 0x19;
}

pub(crate) mod memory {
    pub(crate) const COPY: u8 = 0x01;
    pub(crate) const READ: u8 = 0x02;
    pub(crate) const FILL: u8 = 0x04;
    pub(crate) const WRITE: u8 = 0x05;
}

pub(crate) mod compute {
    pub(crate) const EXECUTE: u8 = 0x01;
}
