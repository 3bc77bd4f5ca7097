// SPDX-License-Identifier: MIT OR Apache-2.0
//! The three ways to install. None touches the host: they go into a folder, or into a clean Debian system.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::job::Report;
use nvme_csd_harness::{checkout, cmd};

use crate::executor::skip;
use crate::registry::tests;
use crate::support::scratch::Scratch;
use crate::support::system::{System, stock};

tests! {
    make_install_builds_nothing_and_uninstall_undoes_it: [HOST],
    the_packages_give_a_member_of_the_group_a_working_device: [HOST],
    cargo_install_from_git_gives_a_csdctl_that_takes_the_cpu_path: [HOST],
}

/// Lists what the project put into a system, apart from the package tools' own records.
const LEFTOVERS: &str = "find /usr /etc /var/cache /var/lib/dkms \
    \\( -name '*nvme[-_]csd*' -o -name '*csdctl*' -o -name 'csd*zip*' -o -name 'csdzcat*' \\) -print";

fn make(mut make: Command, scratch: &Scratch, target: &str) -> Command {
    make.args([target, &scratch.variable("BUILD", "build")]);
    make.current_dir(checkout::path(""));
    make
}

fn make_install_builds_nothing_and_uninstall_undoes_it() -> Result<()> {
    let (scratch, release) = (Scratch::new()?, stock("release")?);
    let staged = |target| {
        let mut command = make(cmd!("make", "-s"), &scratch, target);
        command.args([&scratch.variable("DESTDIR", "a stage"), "PREFIX=/opt/csd"]);
        command
    };
    let files = || {
        cmd!(
            "find",
            scratch.path("a stage"),
            "-type",
            "f",
            "-printf",
            "%P\n"
        )
        .text()
    };

    make(cmd!("make"), &scratch, "csdctl").succeed()?;
    let early = stderr(&staged("install").attempt()?);
    assert!(early.contains("Run make first"), "{early}");
    assert!(!scratch.path("a stage").exists());

    // This tree has Rust metadata, as some distributions' headers do, so no source is needed.
    make(checkout::native("make"), &scratch, "module")
        .arg(format!("KDIR={}", stock("kernel_dir")?))
        .arg(scratch.variable("KSRC", "absent"))
        .succeed()?;

    make(cmd!("make"), &scratch, "library").succeed()?;
    staged("install").succeed()?;
    let installed = files()?;
    for file in [
        "opt/csd/bin/csdctl",
        "opt/csd/sbin/nvme-csd-zfs",
        "opt/csd/share/nvme-csd/openzfs/nvme-csd-call.h",
        "opt/csd/include/linux/nvme_csd.h",
        "opt/csd/include/nvme_csd_bpf.h",
        "opt/csd/include/nvme-csd/job.h",
        "opt/csd/lib/libnvme-csd.so.1",
        "opt/csd/lib/pkgconfig/nvme-csd.pc",
        "opt/csd/share/nvme-csd/profiles/plain.toml",
        "opt/csd/share/nvme-csd/programs/entropy.o",
        "opt/csd/share/man/man1/csdctl-doctor.1",
        "opt/csd/share/man/man1/csdzip.1",
        "opt/csd/share/man/man1/csdunzip.1",
        "opt/csd/share/bash-completion/completions/csdctl",
        "etc/udev/rules.d/60-nvme-csd.rules",
        "etc/modules-load.d/nvme-csd.conf",
        &format!("lib/modules/{release}/updates/nvme_csd.ko"),
    ] {
        assert!(
            installed.lines().any(|it| it == file),
            "{file}: {installed}"
        );
    }
    staged("uninstall").succeed()?;
    assert_eq!(files()?, "");

    // As under sudo: there is no cargo, and here the checkout cannot even be written.
    let script = format!(
        "make -sC /mnt install BUILD=/media
        getent group csd
        csdctl --version
        python3 -c 'import ctypes; ctypes.CDLL(\"libnvme-csd.so.1\")'
        echo text | csdzip | csdzcat | grep -x text
        modprobe -S {release} --show-depends nvme_csd | grep updates/nvme_csd.ko
        modinfo -k {release} -F vermagic nvme_csd | grep -F '{release} '
        make -sC /mnt uninstall
        if grep nvme_csd /lib/modules/{release}/modules.dep; then exit 1; fi
        {LEFTOVERS} | (! grep .)"
    );
    let (top, build) = (checkout::path(""), scratch.path("build"));
    System::new()?.run("enter", &[(&top, "/mnt"), (&build, "/media")], &script)?;
    Ok(())
}

/// The rig's init stands in for systemd, so this starts the two programs that systemd would.
const BOOT: &str = r#"
    umount /usr/local/bin
    test ! -e /sys/module/nvme_csd
    /usr/lib/systemd/systemd-udevd --daemon 2>/dev/null
    /usr/lib/systemd/systemd-modules-load
    udevadm settle
    stat -L -c '%U:%G %a' /dev/nvme-csd/by-id/nvme-*_CSD0

    chmod 1777 /mnt/src /mnt/dst
    setpriv --reuid=4242 --regid=4242 --groups=csd sh -ec '
        seq 1000000 >/mnt/src/plain
        csdctl compress --json /mnt/src/plain /mnt/dst/member.gz
        gzip -dc /mnt/dst/member.gz | cmp - /mnt/src/plain'
    setpriv --reuid=4243 --regid=4243 --clear-groups csdctl compress --json /etc/passwd /mnt/dst/outsider.gz

    # On a running system, installing also loads the module. DKMS has done its part already.
    rmmod nvme_csd
    mount --bind /usr/bin/true /usr/lib/dkms/common.postinst
    /var/lib/dpkg/info/nvme-csd-dkms.postinst configure
    test -e /sys/module/nvme_csd
"#;

fn the_packages_give_a_member_of_the_group_a_working_device() -> Result<()> {
    if cmd!("dpkg-deb", "--version").attempt().is_err() {
        skip("the host has no dpkg-deb");
    }
    let (scratch, system) = (Scratch::new()?, System::new()?);
    make(cmd!("make"), &scratch, "deb").succeed()?;
    let script =
        "apt-get -o APT::Sandbox::User=root install -y --no-install-recommends /media/*.deb \
            || { cat /var/lib/dkms/nvme-csd/*/build/make.log; exit 1; }
        dkms status | grep 'nvme-csd.*: installed'
        dpkg -L csdctl | grep man1/csdctl.1.gz
        echo text | csdzip | csdunzip | grep -x text
        test -s /usr/share/bash-completion/completions/csdctl
        # This system's dpkg leaves out /usr/share/doc.
        dpkg-deb -x /media/libnvme-csd-dev_*.deb /tmp/dev
        gcc /tmp/dev/usr/share/doc/libnvme-csd-dev/examples/compress.c -lnvme-csd -o /tmp/compress
        /tmp/compress /tmp/passwd.gz </etc/passwd
        gzip -dc /tmp/passwd.gz | cmp - /etc/passwd
        echo '#include <linux/nvme_csd.h>' | gcc -fsyntax-only -xc -";
    let packages = scratch.path("build/deb");
    system.run("enter-cached", &[(&packages, "/media")], script)?;

    let mut guest = checkout::rig();
    guest.args(["--no-module", "--root"]).arg(&system.0.0);
    let output = guest.args(["--", "sh", "-ec", BOOT]).succeed()?.stdout;
    let output = String::from_utf8(output)?;
    let mut lines = output.lines();
    assert_eq!(lines.next(), Some("root:csd 660"), "{output}");
    for path in ["p2p", "cpu"] {
        let report: Report = serde_json::from_str(lines.next().unwrap_or_default())?;
        assert_eq!(report.path, path, "{output}");
    }

    let purge =
        format!("dpkg --purge csdctl libnvme-csd-dev libnvme-csd1 nvme-csd-dkms >&2; {LEFTOVERS}");
    assert_eq!(system.run("enter", &[], &purge)?, "");
    Ok(())
}

/// It installs the last commit, not the working tree.
fn cargo_install_from_git_gives_a_csdctl_that_takes_the_cpu_path() -> Result<()> {
    let top = fs::canonicalize(checkout::path(""))?;
    if !top.join(".git").exists() {
        skip("this is not a git checkout");
    }
    if Path::new("/sys/module/nvme_csd").exists() {
        skip("the host has the module loaded");
    }
    let scratch = Scratch::new()?;
    // A folder of its own, so that it never replaces the working tree's csdctl.
    let target = env::current_exe()?.with_file_name("../cargo-install");
    let url = format!("file://{}", top.to_str().context("the path is not UTF-8")?);
    cmd!("cargo", "install", "--locked", "--git", url, "csdctl")
        .args([
            Path::new("--root"),
            &scratch.0,
            Path::new("--target-dir"),
            &target,
        ])
        .succeed()?;

    let (plain, packed) = (top.join("Cargo.lock"), scratch.path("packed.gz"));
    let csdctl = scratch.path("bin/csdctl");
    let note = stderr(&cmd!(csdctl, "compress", &plain, &packed).succeed()?);
    assert!(
        note.contains("cpu path") && note.contains("module"),
        "{note}"
    );
    assert!(checkout::native("gzip").arg("-dc").arg(packed).bytes()? == fs::read(plain)?);
    Ok(())
}
