// SPDX-License-Identifier: GPL-2.0

//! The module parameter `shared_memory`.

use crate::shared_memory::{check, part};
use kernel::prelude::*;

#[kunit_tests(nvme_csd_parameters)]
mod tests {
    use super::*;

    #[test]
    fn each_serial_number_gets_its_own_part() {
        let text = b"CSD0:0:64k, A:B 1:0x1000:2M,CSD:1G:512,\n";
        assert_eq!(check(text), Ok(()));
        assert_eq!(part(text, b"CSD0"), Some(0..65536));
        assert_eq!(part(text, b"A:B 1"), Some(4096..4096 + (2 << 20)));
        assert_eq!(part(text, b"CSD"), Some(1 << 30..(1 << 30) + 512));
        assert_eq!(part(text, b"CSD1"), None);
        assert_eq!((check(b""), part(b"", b"")), (Ok(()), None));
    }

    #[test]
    fn a_malformed_entry_is_refused_wherever_it_is() {
        for text in [
            "CSD0",
            "CSD0:1M",
            ":0:1M",
            "CSD0::1M",
            "CSD0:0:0",
            "CSD0:0:1MB",
            "CSD0:-1:1M",
            "CSD0:0:17179869184G",
            "CSD0:0xffffffffffffffff:1",
            "CSD0:0:1M,CSD1",
            "CSD0:0:1M,CSD0:1M:1M",
        ] {
            assert!(check(text.as_bytes()).is_err());
        }
    }
}
