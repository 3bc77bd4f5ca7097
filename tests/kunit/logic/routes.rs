// SPDX-License-Identifier: GPL-2.0

//! Which files go peer-to-peer.

use crate::route::{Facts, Reason, Route};
use kernel::prelude::*;

const GOOD: Facts = Facts {
    direct_alignment: 512,
    block_size: 1024,
    transformed: false,
    checksummed: false,
    p2p_queue: true,
    distance: Ok(4),
};

fn reason(change: impl FnOnce(&mut Facts)) -> Option<Reason> {
    let mut facts = GOOD;
    change(&mut facts);
    match Route::choose(Some(facts)) {
        Route::Peer(_) => None,
        Route::Host(reason) => Some(reason),
    }
}

#[kunit_tests(nvme_csd_routes)]
mod tests {
    use super::*;

    #[test]
    fn each_obstacle_has_its_own_reason() {
        assert_eq!(reason(|_| {}), None);
        assert_eq!(Route::choose(None), Route::Host(Reason::Filesystem));
        assert_eq!(reason(|f| f.transformed = true), Some(Reason::File));
        assert_eq!(reason(|f| f.direct_alignment = 0), Some(Reason::File));
        assert_eq!(reason(|f| f.block_size = 1 << 17), Some(Reason::File));
        assert_eq!(reason(|f| f.checksummed = true), Some(Reason::Integrity));
        assert_eq!(reason(|f| f.p2p_queue = false), Some(Reason::Drive));
        assert_eq!(reason(|f| f.distance = Err(ENODEV)), Some(Reason::Drive));
        assert_eq!(
            reason(|f| f.distance = Err(EHOSTUNREACH)),
            Some(Reason::NoRoute)
        );
    }

    #[test]
    fn a_store_needs_a_page_and_a_load_only_a_dword() {
        let (peer, unaligned) = (Route::choose(Some(GOOD)), Route::Host(Reason::Unaligned));
        assert_eq!(peer.for_load(4), peer);
        assert_eq!(peer.for_load(6), unaligned);
        assert_eq!(peer.for_store(1 << 16), peer);
        assert_eq!(peer.for_store(1024), unaligned);
    }

    #[test]
    fn a_store_needs_a_whole_block_that_is_larger_than_a_page() {
        let peer = Route::choose(Some(Facts {
            block_size: 1 << 16,
            ..GOOD
        }));
        assert_eq!(peer.for_store(1 << 15), Route::Host(Reason::Unaligned));
    }
}
