// SPDX-License-Identifier: MIT OR Apache-2.0
//! `make demo`: compresses a file from one SSD to another, peer-to-peer, and says how that went.

use std::env;
use std::process::Stdio;

use anyhow::{Result, ensure};
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{MIB, checkout, cmd, counters, job, sample};

const SRC: &str = "/mnt/src/linux.tar";
const DST: &str = "/mnt/dst/linux.tar.gz";

fn main() -> Result<()> {
    if env::args().nth(1).as_deref() == Some("--in-guest") {
        return in_guest();
    }
    checkout::build("stock")?;
    let mut guest = checkout::self_in_guest([sample::rig_option()?])?;
    println!(
        "Booting Debian's kernel in QEMU, with an emulated computational device and two emulated SSDs."
    );
    let status = guest.arg("--in-guest").stdin(Stdio::null()).status()?;
    ensure!(status.success(), "the demo failed in the guest");
    Ok(())
}

fn in_guest() -> Result<()> {
    println!("\n# uname -r\n{}", cmd!("uname", "-r").text()?);
    println!("# csdctl list\n{}", cmd!("csdctl", "list").text()?);
    println!(
        "Putting {} MiB of the kernel's source on the ext4 SSD, to compress onto the XFS one.",
        sample::BYTES / MIB
    );
    sample::copy_to(SRC, sample::BYTES)?;

    println!("\n# csdctl compress --require p2p {SRC} {DST}");
    let (job, moved) = counters::during(|| job::run(&["compress", "--require", "p2p"], SRC, DST))?;
    let (bytes_in, bytes_out) = (job.report.bytes_in as f64, job.report.bytes_out as f64);
    println!("  path          {}", job.report.path);
    println!(
        "  speed         {:.0} MB/s, emulated and verified",
        bytes_in / 1e6 / job.report.seconds
    );
    println!(
        "  ratio         {:.2} ({bytes_in} bytes to {bytes_out})",
        bytes_in / bytes_out
    );
    println!("  peer-to-peer  {} bytes", moved.peer_bytes);
    println!(
        "  host memory   {} bytes, {:.3}% of the input",
        moved.host_bytes,
        100.0 * moved.host_bytes as f64 / bytes_in
    );

    let check = format!("gzip -dc {DST} | cmp - {SRC}");
    println!("\n# {check}");
    cmd!("bash", "-o", "pipefail", "-c", check).bytes()?;
    println!("  gzip gives back the original, byte for byte.");
    Ok(())
}
