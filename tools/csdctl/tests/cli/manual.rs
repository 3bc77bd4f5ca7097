// SPDX-License-Identifier: MIT OR Apache-2.0
//! `--help`, the man pages and the completions.

use crate::support::Folder;

#[test]
fn help_and_man_pages_have_examples() {
    let folder = Folder::new();
    folder.succeeds("generate man --out man");
    for command in [
        "compress",
        "decompress",
        "test",
        "copy",
        "hash",
        "run",
        "grep",
    ] {
        let help = folder.succeeds(&format!("{command} --help")).stdout;
        for page in [help, folder.read(format!("man/csdctl-{command}.1"))] {
            let page = String::from_utf8(page).unwrap();
            let (_, examples) = page.split_once("Examples:").unwrap();
            assert!(examples.contains(&format!("csdctl {command} ")), "{page}");
        }
    }
    assert!(!folder.path("man/csdctl-generate.1").exists());
}

#[test]
fn bash_completes_a_format() {
    let folder = Folder::new();
    folder.succeeds("generate completions --out .");
    assert!(folder.path("_csdctl").exists() && folder.path("csdctl.fish").exists());
    let offered = folder.shell(
        "source csdctl.bash; COMP_WORDS=(csdctl compress --format z); COMP_CWORD=3
         _csdctl csdctl z --format; echo ${COMPREPLY[*]}",
    );
    assert_eq!(offered, b"zstd\n");
}
