// SPDX-License-Identifier: MIT OR Apache-2.0
//! The cases of the bpf_conformance suite, from `$CSD_TEST_DATA/ebpf/conformance.tsv`, in every mode.

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use nvme_csd_ebpf::{Call, Image, Mode, Program};

const MODES: &[Mode] = &[
    Mode::Interpreted,
    #[cfg(target_arch = "x86_64")]
    Mode::Compiled,
];

fn main() -> ExitCode {
    let Some(folder) = env::var_os("CSD_TEST_DATA") else {
        println!("conformance is skipped: CSD_TEST_DATA does not name the public test data");
        println!(
            "test result: ok. 0 passed; 0 failed; {} ignored",
            MODES.len()
        );
        return ExitCode::SUCCESS;
    };
    let table = fs::read_to_string(Path::new(&folder).join("ebpf/conformance.tsv")).unwrap();
    let cases: Vec<_> = table.lines().skip(1).collect();
    assert!(cases.len() >= 230);
    let conforms = |&&mode: &&Mode| {
        let passed = cases.iter().filter(|case| passes(case, mode)).count();
        println!("{mode:?}: {passed} of {} cases conform", cases.len());
        passed == cases.len()
    };
    let passed = MODES.iter().filter(conforms).count();
    let failed = MODES.len() - passed;
    let verdict = if failed == 0 { "ok" } else { "FAILED" };
    println!("test result: {verdict}. {passed} passed; {failed} failed; 0 ignored");
    ExitCode::from(u8::from(failed > 0))
}

fn passes(case: &str, mode: Mode) -> bool {
    let [name, code, memory, expected] = case.split('\t').collect::<Vec<_>>()[..] else {
        panic!("not a case: {case}");
    };
    let outcome = Image::from_code(&unhex(code)).and_then(|image| Program::load(&image, mode));
    let outcome = outcome.map(|program| {
        let result = program.run(Call {
            ranges: &mut [&mut unhex(memory)],
            cparam1: 0,
            cparam2: 0,
            data: &[],
        });
        result.map(|r0| format!("{r0:#x}"))
    });
    let passes = outcome == Ok(Ok(expected.into()));
    if !passes {
        println!("{mode:?}: {name} gave {outcome:?}, not {expected}");
    }
    passes
}

fn unhex(text: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}
