// SPDX-License-Identifier: MIT OR Apache-2.0

//! The Get Log Page command.

use super::Controller;
use super::identify::FIRMWARE;
use crate::fault::Topic;
use crate::namespace::association_log;
use crate::nvme::fields::put_text;
use crate::nvme::log_page::{
    ASSOCIATIONS, CHANGED_NAMESPACES, EFFECTS, ERROR_LOG, FIRMWARE_SLOTS, GROUPS, PROGRAM_TYPES,
    PROGRAMS, RANGE_SETS, SMART, SUPPORTED_LOGS,
};
use crate::nvme::opcode::{FLUSH, admin, block, compute, memory};
use crate::nvme::{ALL_NAMESPACES, Command, CommandSet, Outcome, PAGE, Status, require};
use crate::request::Request;

pub(super) fn get_log_page(controller: &Controller, request: &Request) -> Outcome {
    let command = &request.command;
    let dwords = u64::from((command.bits(11, 15, 0) << 16) | command.bits(10, 31, 16)) + 1;
    let len = request.check_len(4 * dwords)?;
    let offset = command.qword(12);
    let offset_is_index = command.bit(14, 23);

    let mut log = whole_log(controller, command)?;
    if command.dword(10) as u8 == PROGRAMS {
        request.falsify(Topic::ProgramList, &mut log);
    }
    let inside = offset.is_multiple_of(4) && offset <= log.len() as u64;
    require(inside && !offset_is_index, Status::INVALID_FIELD)?;
    log.drain(..offset as usize);
    log.resize(len, 0);
    request.send(&log)?;

    let retain_event = command.bit(10, 15);
    match command.dword(10) as u8 {
        ERROR_LOG if !retain_event => controller.events.acknowledge_errors(),
        CHANGED_NAMESPACES if !retain_event => controller.events.acknowledge_notice(),
        _ => {}
    }
    Ok(0)
}

fn whole_log(controller: &Controller, command: &Command) -> Result<Vec<u8>, Status> {
    let health = &controller.subsystem.resources.health;
    let set = controller.command_set(command.bits(14, 31, 24));
    let set = set.ok_or(Status::INVALID_FIELD);
    let compute = || controller.namespaces.compute(command.nsid());
    let has_groups = controller.subsystem.is_computational();
    let is_compute = set == Ok(CommandSet::Compute);
    Ok(match command.dword(10) as u8 {
        SUPPORTED_LOGS => supported_logs(set?, has_groups),
        ERROR_LOG => health.error_log(),
        SMART => {
            let whole_controller = matches!(command.nsid(), 0 | ALL_NAMESPACES);
            require(whole_controller, Status::INVALID_FIELD)?;
            health.smart_log()
        }
        FIRMWARE_SLOTS => {
            let mut log = vec![0; 512];
            log[0] = 1;
            put_text(&mut log, 8, 8, FIRMWARE);
            log
        }
        CHANGED_NAMESPACES => controller.subsystem.attachments.take_log(),
        EFFECTS => effects(controller, set?),
        GROUPS if has_groups => controller.namespaces.group_log(!command.bit(10, 8)),
        ASSOCIATIONS if has_groups => association_log(!command.bit(10, 8)),
        PROGRAMS if is_compute => compute()?.program_log(),
        PROGRAM_TYPES if is_compute => compute()?.program_type_log(),
        RANGE_SETS if is_compute => compute()?.range_set_log(!command.bit(10, 8)),
        _ => return Err(Status::INVALID_LOG_PAGE),
    })
}

fn supported_logs(set: CommandSet, has_groups: bool) -> Vec<u8> {
    let reachability = (GROUPS..=ASSOCIATIONS).filter(|_| has_groups);
    let compute = (PROGRAMS..=RANGE_SETS).filter(|_| set == CommandSet::Compute);
    let mut log = vec![0; 1024];
    for id in (SUPPORTED_LOGS..=EFFECTS)
        .chain(reachability)
        .chain(compute)
    {
        log[4 * usize::from(id)] = 1;
    }
    log
}

fn effects(controller: &Controller, set: CommandSet) -> Vec<u8> {
    const ADMIN_TABLE: usize = 0;
    const IO_TABLE: usize = 1024;
    const SUPPORTED: u8 = 0b01;
    const CHANGES_CONTENTS: u8 = 0b11;
    const ADMIN: &[u8] = &[
        admin::GET_LOG_PAGE,
        admin::IDENTIFY,
        admin::ABORT,
        admin::SET_FEATURES,
        admin::GET_FEATURES,
        admin::EVENT_REQUEST,
    ];
    let capabilities = controller.subsystem.capabilities;
    let mut log = vec![0; PAGE];
    let mut mark = |table: usize, opcodes: &[u8], effects: u8| {
        let exists = |&&opcode: &&u8| table != IO_TABLE || !capabilities.lacks(set, opcode);
        for &opcode in opcodes.iter().filter(exists) {
            log[table + 4 * usize::from(opcode)] = effects;
        }
    };
    mark(ADMIN_TABLE, ADMIN, SUPPORTED);
    mark(ADMIN_TABLE, controller.port.admin_opcodes, SUPPORTED);
    mark(IO_TABLE, &[FLUSH], SUPPORTED);
    match set {
        CommandSet::Block => {
            let writes = [block::WRITE, block::WRITE_ZEROES, block::DATASET_MANAGEMENT];
            mark(IO_TABLE, &[block::READ], SUPPORTED);
            if controller.namespaces.can_compare() {
                mark(IO_TABLE, &[block::COMPARE], SUPPORTED);
            }
            if controller.subsystem.is_computational() {
                mark(IO_TABLE, &[block::COPY], CHANGES_CONTENTS);
            }
            mark(IO_TABLE, &writes, CHANGES_CONTENTS);
        }
        CommandSet::Memory => {
            let writes = [memory::WRITE, memory::FILL, memory::COPY];
            mark(IO_TABLE, &[memory::READ], SUPPORTED);
            mark(IO_TABLE, &writes, CHANGES_CONTENTS);
        }
        CommandSet::Compute => {
            if controller.subsystem.loads_programs() {
                mark(ADMIN_TABLE, &[admin::LOAD_PROGRAM], SUPPORTED);
            }
            let management = [admin::PROGRAM_ACTIVATION, admin::RANGE_SET];
            mark(ADMIN_TABLE, &management, SUPPORTED);
            mark(IO_TABLE, &[compute::EXECUTE], SUPPORTED);
        }
    }
    log
}
