// SPDX-License-Identifier: MIT OR Apache-2.0
//! `hash -c` and `hash -r`, against `sha256sum`.

use crate::support::{Folder, stderr};

const FILES: &str = r#"mkdir -p d/e; echo 1 >d/a; echo 2 >'d/e/ b) = c'; echo 3 >$'d/line\nend\\'"#;

#[test]
fn check_prints_and_returns_what_sha256sum_does() {
    let folder = Folder::new();
    folder.shell(&format!(
        r#"{FILES}
        sums() {{ find d -type f -exec sha256sum "$@" {{}} +; }}
        sums >plain; sums -b >binary; sums --tag >tagged
        sed 's/$/\r/' plain >crlf; sed 's/[0-9a-f]\{{64\}}/\U&/' plain >upper
        {{ echo '# a comment'; echo; cat plain; echo junk; }} >noisy
        echo junk >junk; : >empty
        echo 4 >other; sha256sum other | cat - plain >changed; echo 5 >other
        echo 6 >gone; sha256sum gone | cat - plain >missing; rm gone
        run() {{ "$@" 2>/dev/null <plain && echo 0 || echo $?; }}
        for words in plain binary tagged crlf upper noisy '--strict noisy' junk empty changed \
                missing '--quiet changed' - 'absent plain'; do
            diff <(run sha256sum -c $words) <(run "$CSDCTL" hash -c $words) >&2
        done"#
    ));
}

#[test]
fn check_names_what_is_wrong_and_takes_crc32c_and_a_byte_order_mark() {
    let folder = Folder::new();
    folder.write("a", "123456789");
    folder.write("sums", "\u{feff}e3069283  a\r\nnonsense\r\n00000000  a");
    let output = folder.csdctl("hash -c sums");
    assert_eq!(output.stdout, b"a: OK\na: FAILED\n");
    let said = stderr(&output);
    assert!(
        said.contains("sums: line 2 is not") && said.contains("sums: 1 of 2"),
        "{said}"
    );
    assert_eq!(output.status.code(), Some(1));
    let json = String::from_utf8(folder.csdctl("hash -c --json sums").stdout).unwrap();
    let matches = json.lines().map(|line| line.contains(r#""matches":true"#));
    assert_eq!(Vec::from_iter(matches), [true, false]);
    folder.fails("hash -c --algo sha256 sums", "sums", "has no line");
    folder.fails("hash -c /dev/zero", "/dev/zero", "too long");
}

#[test]
fn recursive_hashes_the_regular_files_but_not_its_own_output() {
    Folder::new().shell(&format!(
        r#"{FILES}; ln -s a d/link; mkfifo d/pipe; echo 4 >named
        find d named -type f -exec sha256sum {{}} + | sort >expected
        "$CSDCTL" hash -qr d named >d/sums; sort d/sums | cmp - expected"#
    ));
}
