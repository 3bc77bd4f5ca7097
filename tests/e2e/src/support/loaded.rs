// SPDX-License-Identifier: MIT OR Apache-2.0
//! Small programs to load, and what the device holds of them.

use anyhow::Result;
use nvme_csd_ebpf::{DATA_ADDRESS, Image, Instruction, PROGRAM_TYPE};
use nvme_csd_harness::cmd;
use nvme_csd_harness::command::Run;
use nvme_csd_sys::bindings as sys;
use nvme_csd_sys::ioctl;

use super::machine::Controller;
use super::raw::{Node, Op};

/// A program that returns `answer`, which it finds after `filler` bytes of its read-only data.
pub fn answering(answer: u64, filler: usize) -> Vec<u8> {
    let address = DATA_ADDRESS + filler as u64;
    let code = [
        Instruction::new(0x18, 1, 0, 0, address as i32), // r1 = address
        Instruction::new(0x00, 0, 0, 0, (address >> 32) as i32),
        Instruction::new(0x79, 0, 1, 0, 0), // r0 = *(u64 *)r1
        Instruction::new(0x95, 0, 0, 0, 0), // exit
    ];
    let data = [&vec![0xee; filler][..], &answer.to_le_bytes()].concat();
    let image = Image::new(code.map(Instruction::to_bytes).as_flattened(), &data, 0);
    image.expect("a valid program").to_bytes()
}

pub fn request(image: &[u8]) -> sys::nvme_csd_load_program {
    sys::nvme_csd_load_program {
        image: image.as_ptr() as u64,
        size: image.len() as u32,
        code: PROGRAM_TYPE.into(),
        ..Default::default()
    }
}

/// A run with no operand.
pub fn run(program: u32) -> Op<'static> {
    Op::execute(program.into(), 0, &[]).flag(sys::NVME_CSD_F_LOADED_PROGRAM)
}

impl Node {
    pub fn load_program(&self, image: &[u8]) -> nix::Result<u32> {
        let mut request = request(image);
        self.call(ioctl::load_program, &mut request)?;
        Ok(request.program)
    }

    pub fn unload_program(&self, mut program: u32) -> nix::Result<()> {
        self.call(ioctl::unload_program, &mut program).map(drop)
    }

    pub fn answer_of(&self, program: u32) -> Result<u64> {
        Ok(self.done(run(program))?.result)
    }
}

/// How many downloaded programs nvme-cli finds in the first device's Program List.
pub fn count_in_device() -> Result<usize> {
    let mut log = cmd!("nvme", "get-log", Controller::csd()?.nvme_node());
    log.args("--namespace-id=2 --log-id=0x82 --csi=4 --log-len=4096 --raw-binary".split(' '));
    let log = log.bytes()?;
    Ok(log[64..].chunks(64).filter(|it| it[0] & 3 == 1).count())
}
