// SPDX-License-Identifier: MIT OR Apache-2.0
//! Machines that the rig cannot be.

use super::{
    Chain, Change, Machine, Staging, Subject, for_cmb, for_machine, for_subject, redirecting,
};
use crate::doctor::pci::Function;

#[track_caller]
fn expect(changes: &[Change], wanted: &[(&str, &str)]) {
    let found: Vec<_> = changes.iter().map(|it| (it.topic, &it.advice)).collect();
    assert_eq!(found.len(), wanted.len(), "{found:?}");
    for ((topic, advice), wanted) in found.iter().zip(wanted) {
        assert!(*topic == wanted.0 && advice.contains(wanted.1), "{found:?}");
    }
}

fn for_route(device: &Chain, drive: &Chain, routed: bool) -> Vec<Change> {
    super::for_route(device, drive, routed, &redirecting(device, drive))
}

/// Each function has AER at 100h, and then ACS with this control word.
fn chain(functions: &[(&str, u8)], iommu: &str) -> Chain {
    let function = |&(address, acs): &(&str, u8)| {
        let mut config = vec![0; 4096];
        config[0x100..0x104].copy_from_slice(&[0x01, 0x00, 0x82, 0x14]);
        config[0x148..0x150].copy_from_slice(&[0x0d, 0x00, 0x01, 0x00, 0x5f, 0x00, acs, 0x00]);
        Function {
            address: address.into(),
            bridge: true,
            config,
            iommu: iommu.into(),
        }
    };
    Chain {
        bus: "pci0000:00".into(),
        functions: functions.iter().map(function).collect(),
    }
}

/// A device and a drive under one switch, whose root port redirects and whose own ports have `acs`.
fn switched(acs: u8, iommu: &str) -> [Chain; 2] {
    [["port0", "device"], ["port1", "drive"]]
        .map(|[port, end]| chain(&[("root", 0x1d), ("up", 0), (port, acs), (end, 0)], iommu))
}

#[test]
fn acs_advice_names_just_the_ports_between_the_two() {
    let [device, drive] = switched(0x1d, "");
    let option = r"'pci=disable_acs_redir=port0\;port1'";
    expect(&for_route(&device, &drive, false), &[("acs", option)]);
    expect(&for_route(&device, &drive, true), &[("acs", "slower")]);
}

#[test]
fn a_switch_that_does_not_redirect_needs_no_change_even_with_an_iommu() {
    let [device, drive] = switched(0x01, "DMA-FQ");
    expect(&for_route(&device, &drive, true), &[]);
}

#[test]
fn a_user_who_cannot_read_acs_is_told_to_ask_root() {
    let [mut device, mut drive] = switched(0x1d, "");
    for function in device.functions.iter_mut().chain(&mut drive.functions) {
        function.config.truncate(64);
    }
    expect(&for_route(&device, &drive, false), &[("acs", "as root")]);
}

#[test]
fn an_iommu_is_named_only_if_it_translates_at_the_host_bridge() {
    for (iommu, wanted) in [("DMA", &[("iommu", "iommu=pt")][..]), ("identity", &[])] {
        let device = chain(&[("root0", 0), ("device", 0)], iommu);
        let drive = chain(&[("root1", 0), ("drive", 0)], iommu);
        expect(&for_route(&device, &drive, true), wanted);
    }
}

#[test]
fn a_circular_list_of_capabilities_ends() {
    let mut function = chain(&[("port", 0x1d)], "").functions.remove(0);
    function.config[0x102..0x104].copy_from_slice(&[0x02, 0x10]);
    assert!(!function.redirects());
}

#[test]
fn each_fault_of_a_kernel_has_its_own_advice() {
    let (rust, p2pdma) = ("CONFIG_RUST=y\n", "CONFIG_PCI_P2PDMA=y\n");
    let machine = |release: &str, config: &str, module_installed, wants_signatures| {
        for_machine(&Machine {
            release: release.into(),
            config: config.into(),
            module_loaded: false,
            module_installed,
            wants_signatures,
        })
    };
    for release in ["6.12.9-amd64", "7.30.1"] {
        expect(&machine(release, "", false, false), &[("kernel", "a 7.3")]);
    }
    let wanted = [("kernel", "CONFIG_RUST=y")];
    expect(&machine("7.3.1", p2pdma, false, false), &wanted);
    let wanted = [("kernel", "CONFIG_PCI_P2PDMA=y"), ("module", "modprobe")];
    expect(&machine("7.3.1", rust, true, false), &wanted);
    let wanted = [("module", "linux-headers-7.3.1")];
    expect(&machine("7.3.1", "", false, false), &wanted);
    expect(&machine("7.3.1", "", true, true), &[("module", "mokutil")]);
}

#[test]
fn each_fault_of_a_cmb_has_its_own_advice() {
    expect(&[for_cmb("nvme0", 0x1209, 0)], &[("device", "WDS")]);
    expect(&[for_cmb("nvme0", 0x1218, 0)], &[("kernel", "P2PDMA")]);
    expect(&[for_cmb("nvme0", 0x1219, 1 << 21)], &[("device", "sqes")]);
}

#[test]
fn each_fault_of_a_route_has_its_own_advice() {
    let advice = |why, iommu| {
        let drive = |name: &str| (name.into(), chain(&[("drive", 0)], iommu));
        let subject = Subject {
            drives: vec![drive("nvme1n1"), drive("nvme2c2n1")],
            ..Subject::default()
        };
        Vec::from_iter(for_subject(&subject, why))
    };
    let command = "nvme1n1/queue/nomerges; echo 2 > /sys/block/nvme2c2n1/queue/nomerges'";
    expect(&advice(Staging::Merging, "DMA"), &[("drive", command)]);
    expect(&advice(Staging::Unproven, "DMA"), &[("route", "iommu=pt")]);
    expect(&advice(Staging::Dropped, ""), &[("route", "same switch")]);
    expect(&advice(Staging::IoError, ""), &[("route", "fails")]);
    expect(&advice(Staging::CmbDead, ""), &[("device", "Unbind")]);
}
