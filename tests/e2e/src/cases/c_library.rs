// SPDX-License-Identifier: MIT OR Apache-2.0
//! The C library as it is installed, from programs that are built with what pkg-config says.

use std::env;
use std::process::Command;

use anyhow::Result;
use nvme_csd_harness::command::Run;
use nvme_csd_harness::{checkout, cmd};

use crate::registry::tests;
use crate::support::scratch::Scratch;

tests! {
    c_and_python_use_the_installed_library_on_the_cpu: [HOST],
    on_a_device_it_goes_peer_to_peer: [HOST],
}

/// From here on, nothing refers to the checkout's header or to its build.
const INSTALL: &str = r#"
    "$TOP/tools/packaging/link-library" "$ARCHIVE" build/library
    DESTDIR=$PWD/root PREFIX=/opt/csd "$TOP/tools/packaging/install" build library headers
    rm -r build
    cp "$TOP"/tools/libnvme-csd/{examples,tests}/* .
    export PKG_CONFIG_SYSROOT_DIR=$PWD/root PKG_CONFIG_PATH=$PWD/root/opt/csd/lib/pkgconfig
    for program in compress jobs; do
        gcc -Wall -Wextra -Werror $program.c $(pkg-config --cflags --libs nvme-csd) -o $program
    done
"#;

const ON_THE_CPU: &str = r#"
    export LD_LIBRARY_PATH=$PWD/root/opt/csd/lib PATH=$PATH:${ARCHIVE%/*}
    header=root/opt/csd/include/nvme-csd/job.h
    gcc -fsyntax-only -std=c99 -pedantic -Werror -include "$TOP/include/uapi/linux/nvme_csd.h" -xc $header
    clang -fsyntax-only -pedantic -Werror -xc++ $header

    # It exports what the header declares and nothing else, all with a version.
    diff <(grep -oP '^\w.*?\b\Kcsd_\w+(?=\()' $header | sed 's/$/@@NVME_CSD_1.0/' | sort) \
        <(nm -D --defined-only "$LD_LIBRARY_PATH/libnvme-csd.so" | awk '$2 != "A" { print $3 }' | sort)
    objdump -p compress | grep -q 'NEEDED *libnvme-csd.so.1$'

    mkdir work && cd work
    ../jobs
    python3 ../jobs.py
    ../compress text.gz2 <text 2>note
    grep -q 'took the cpu path' note
    gzip -dc <text.gz2 | cmp - text
    ../digest.py text plain | sha256sum -c
    cd ..

    DESTDIR=$PWD/root PREFIX=/opt/csd "$TOP/tools/packaging/install" --remove
    find root ! -type d | (! grep .)
"#;

/// The test that is left out is about the memory of the `cpu` path.
const ON_A_DEVICE: &str = r#"
    export LD_LIBRARY_PATH=/mnt/c/root/opt/csd/lib
    cd /mnt/src
    /mnt/c/jobs $(grep -oP '^\tTEST\(\K\w+' /mnt/c/jobs.c | grep -v a_lack_of_memory)
    python3 /mnt/c/jobs.py /mnt/dst
    /mnt/c/compress /mnt/dst/text.gz <text
    gzip -dc /mnt/dst/text.gz | cmp - text
"#;

fn bash(scratch: &Scratch, script: &str) -> Result<Command> {
    let mut bash = checkout::native("bash");
    bash.args(["-euo", "pipefail", "-c", script])
        .env("TOP", checkout::path(""))
        .env(
            "ARCHIVE",
            env::current_exe()?.with_file_name("libnvme_csd_c.a"),
        )
        .current_dir(&scratch.0);
    Ok(bash)
}

fn install() -> Result<Scratch> {
    let scratch = Scratch::new()?;
    cmd!("cargo", "build", "--release", "--workspace", "--lib")
        .current_dir(checkout::path(""))
        .succeed()?;
    bash(&scratch, INSTALL)?.bytes()?;
    Ok(scratch)
}

fn c_and_python_use_the_installed_library_on_the_cpu() -> Result<()> {
    bash(&install()?, ON_THE_CPU)?.bytes().map(drop)
}

fn on_a_device_it_goes_peer_to_peer() -> Result<()> {
    let scratch = install()?;
    let mut guest = checkout::rig();
    guest.args(["--input", &scratch.variable("c", "")]);
    print!("{}", guest.args(["--", "sh", "-ec", ON_A_DEVICE]).text()?);
    Ok(())
}
