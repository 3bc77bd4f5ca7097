// SPDX-License-Identifier: MIT OR Apache-2.0
//! The image format, pinned by bytes that are written out from the manual.

use nvme_csd_ebpf::{Call, Image, Mode, Program, Refusal};

const SAMPLE: &[u8] = &[
    0x7f, b'C', b'S', b'D', b'B', b'P', b'F', 0, // magic
    1, 0, 0x01, 0, 1, 0, 0, 0, // version 1, range 1 is read-only, entry 1
    48, 0, 0, 0, 3, 0, 0, 0, // the lengths of the code and the data
    100, 0, 0, 0, 0, 0, 0, 0, // budget
    0x95, 0, 0, 0, 0, 0, 0, 0, // exit
    0x18, 0x00, 0, 0, 0, 0, 0, 0, // r0 = the data's address
    0x00, 0x00, 0, 0, 0, 0, 0, 0x20, //
    0x71, 0x00, 2, 0, 0, 0, 0, 0, // r0 = *(u8 *)(r0 + 2)
    0x0f, 0x30, 0, 0, 0, 0, 0, 0, // r0 += r3
    0x95, 0, 0, 0, 0, 0, 0, 0, // exit
    10, 20, 30, 0, 0, 0, 0, 0, // data and padding
];

#[test]
fn the_sample_image_runs_and_is_written_back_the_same() {
    let image = Image::parse(SAMPLE).unwrap();
    let made = Image::new(&SAMPLE[32..80], &[10, 20, 30], 1).unwrap();
    assert_eq!(image, made.with_budget(100).unwrap().with_read_only(1));
    assert_eq!(image.to_bytes(), SAMPLE);
    let call = Call {
        ranges: &mut [],
        cparam1: 12,
        cparam2: 0,
        data: &[],
    };
    let program = Program::load(&image, Mode::default()).unwrap();
    assert_eq!(program.run(call), Ok(42));
}

#[test]
fn only_zeros_may_follow_an_image_and_none_of_it_may_be_missing() {
    assert!(Image::parse(&[SAMPLE, &[0; 4096]].concat()).is_ok());
    assert!(Image::parse(&[SAMPLE, &[1]].concat()).is_err());
    for length in 0..83 {
        let refusal = Image::parse(&SAMPLE[..length]).unwrap_err();
        assert_eq!(refusal, Refusal::Malformed("it is cut off"));
        assert_eq!(refusal.status(), 0x18e);
    }
}

#[test]
fn each_field_of_the_header_is_checked() {
    for (offset, byte, words) in [
        (0, 0, "magic"),
        (8, 2, "version 2"),
        (11, 1, "reserved"),
        (12, 2, "entry"),
        (12, 6, "entry"),
        (16, 47, "47 bytes of code"),
        (24, 0, "budget of 0"),
        (27, 0x10, "budget of 268435556"),
    ] {
        let mut bytes = SAMPLE.to_vec();
        bytes[offset] = byte;
        let message = Image::parse(&bytes).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_program_can_be_shared_between_threads() {
    fn shared<T: Send + Sync>() {}
    shared::<Program>();
}
