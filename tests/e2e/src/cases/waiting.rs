// SPDX-License-Identifier: MIT OR Apache-2.0
//! Jobs of a user who is at one of the driver's limits wait their turn, and hold up nobody else.

use std::fs::{self, Permissions};
use std::iter::repeat_with;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Stdio};

use anyhow::{Result, ensure};
use nvme_csd_harness::command::{Run, stderr};
use nvme_csd_harness::job::Report;

use crate::registry::tests;
use crate::support::csdctl::{PLAIN, UNPACKED, expect_gunzip, run_on};
use crate::support::data::{MIB, expect_file, random, text};
use crate::support::machine::{Controller, wait_until};
use crate::support::raw::Node;
use crate::support::user::{self, ALICE, BOB, as_user};

tests! {
    thirty_two_jobs_wait_for_their_user_s_share_of_memory: [CASCADE],
    jobs_wait_for_one_of_their_user_s_open_files: [CASCADE],
    a_long_job_lets_another_of_its_user_s_have_a_turn: [CASCADE],
    a_job_that_can_never_fit_does_not_wait: [CASCADE],
}

const OUT: &str = "/mnt/dst/out";

/// A compress job that waits as long as any does, and fails if it cannot stay peer-to-peer.
struct Job(Child, String);

impl Job {
    fn start(user: u32, number: usize) -> Result<Self> {
        let dst = format!("{OUT}/{user}-{number}.gz");
        let mut job = user::command(user, "csdctl");
        job.args(["compress", "-l1", "--json", "--require=p2p", "--device"]);
        job.args([&Controller::csd()?.csd_node(), PLAIN, &dst]);
        let job = job.stdout(Stdio::piped()).stderr(Stdio::piped());
        Ok(Self(job.spawn()?, dst))
    }

    /// Gives the name of its output.
    fn finish(self) -> Result<String> {
        let output = self.0.wait_with_output()?;
        ensure!(output.status.success(), "{}", stderr(&output));
        let report: Report = serde_json::from_slice(&output.stdout)?;
        ensure!(report.path == "p2p" && report.retries == 0, "{report:?}");
        Ok(self.1)
    }
}

fn waiting() -> Result<usize> {
    Ok(fs::read_to_string("/proc/locks")?.matches("OFDLCK").count())
}

/// While Alice has `held`, `count` of her jobs wait, and one of Bob's passes them. Then hers finish.
fn wait_behind<T>(held: T, count: usize) -> Result<()> {
    let data = text(MIB)?;
    fs::write(PLAIN, &data)?;
    fs::create_dir(OUT)?;
    fs::set_permissions(OUT, Permissions::from_mode(0o777))?;
    let jobs = (0..count).map(|number| Job::start(ALICE, number));
    let mut jobs = jobs.collect::<Result<Vec<_>>>()?;
    wait_until("all of her jobs are in line", || {
        for job in &mut jobs {
            ensure!(job.0.try_wait()?.is_none(), "{} did not wait", job.1);
        }
        Ok(waiting()? == count)
    })?;
    let bobs = Job::start(BOB, 0)?.finish()?;
    expect_gunzip(&bobs, &data)?;
    assert_eq!(waiting()?, count);
    drop(held);
    let expected = fs::read(bobs)?;
    for job in jobs {
        assert!(fs::read(job.finish()?)? == expected);
    }
    Ok(())
}

/// Her share holds four of them at a time.
fn thirty_two_jobs_wait_for_their_user_s_share_of_memory() -> Result<()> {
    let _admitted = user::admit()?;
    let nodes = as_user(ALICE, || Ok([Node::open()?, Node::open()?]))?;
    nodes[0].wait_until_memory_is_free()?;
    for node in &nodes {
        node.alloc(node.info()?.memory_bytes as usize / 8 * 3 - 8192)?;
    }
    wait_behind(nodes, 32)
}

/// She gets back a single one, so a job that kept it while it waited would block the others.
fn jobs_wait_for_one_of_their_user_s_open_files() -> Result<()> {
    let _admitted = user::admit()?;
    let mut nodes = Vec::new();
    wait_until("she has 128 open files", || {
        let more = repeat_with(Node::open).map_while(Result::ok);
        nodes.extend(as_user(ALICE, || Ok(Vec::from_iter(more)))?);
        Ok(nodes.len() == 128)
    })?;
    wait_behind(nodes.pop(), 4)
}

/// Her share has room for one chunk, and the long job would keep it for minutes.
fn a_long_job_lets_another_of_its_user_s_have_a_turn() -> Result<()> {
    let _admitted = user::admit()?;
    let node = as_user(ALICE, Node::open)?;
    node.wait_until_memory_is_free()?;
    node.alloc(4 * MIB)?;
    let device = Controller::csd()?.csd_node();
    let hash = |file: &str, length: usize| -> Result<_> {
        fs::File::create(file)?.set_len(length as u64)?;
        let mut job = user::command(ALICE, "csdctl");
        job.args(["hash", "--require=p2p", "--device", &device, file]);
        Ok(job)
    };
    let free = node.info()?.memory_free;
    let mut long = hash("/mnt/src/long", MIB << 20)?.spawn()?;
    let short = wait_until("the long job has its memory", || {
        Ok(node.info()?.memory_free <= free - 4 * MIB as u64)
    });
    let short = short.and_then(|()| hash(PLAIN, 4 * MIB)?.succeed());
    let has_ended = long.try_wait()?.is_some();
    long.kill()?;
    long.wait()?;
    ensure!(!has_ended, "the long job did not outlast the short one");
    short.map(drop)
}

/// One job is in line meanwhile, and would give up first if the other waited behind it.
fn a_job_that_can_never_fit_does_not_wait() -> Result<()> {
    let hogs = [Node::open()?, Node::open()?];
    hogs[0].wait_until_memory_is_free()?;
    for node in &hogs {
        node.alloc(node.info()?.max_memory_bytes as usize)?;
    }
    fs::write(PLAIN, text(MIB)?)?;
    fs::create_dir(OUT)?;
    let small = Job::start(0, 0)?;
    wait_until("the small job is in line", || Ok(waiting()? == 1))?;

    // Bob may not use the device, so he writes one member of 4 MiB. To decode that takes more than
    // half of the memory, but less than all.
    let (large, packed, data) = ("/mnt/src/large", "/tmp/large.gz", random(4 * MIB));
    fs::write(large, &data)?;
    let mut compress = user::command(BOB, "csdctl");
    compress
        .args(["compress", "-l1", large, packed])
        .succeed()?;
    let job = run_on("cpu", &["decompress"], packed, UNPACKED)?;
    assert!(job.notes.contains("too little local memory"), "{job:?}");
    drop(hogs);
    small.finish()?;
    expect_file(UNPACKED, &data)
}
