// SPDX-License-Identifier: MIT OR Apache-2.0
//! `csdctl run`.

mod bad;
mod compressed;
mod own;
mod several;
mod shipped;
mod tables;

use crate::support::Folder;

impl Folder {
    /// Makes `NAME.o` as the manual says, from some C that follows the header.
    fn build(&self, name: &str, source: &str) {
        self.succeeds("generate programs --out .");
        let source = format!("#include <nvme_csd_bpf.h>\n{source}");
        self.write(format!("{name}.c"), source);
        self.shell(&format!("clang -O2 -target bpf -I. -c {name}.c"));
    }

    #[track_caller]
    fn prints(&self, args: &str) -> String {
        String::from_utf8(self.succeeds(args).stdout).unwrap()
    }
}
