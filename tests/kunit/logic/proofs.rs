// SPDX-License-Identifier: GPL-2.0

//! What the findings of proofs allow, and how long they are kept.

use crate::{
    findings::{Finding, Findings, Key, Verdict},
    route::{Layout, Mapping, Reason},
};
use kernel::prelude::*;

const ONE_DRIVE: Layout = Layout {
    stride: 4096,
    may_merge: false,
    takes_test_block: true,
};
const ARRAY: Layout = Layout {
    may_merge: true,
    takes_test_block: false,
    ..ONE_DRIVE
};
const NO_COMPARE: Finding = Finding {
    stores: Verdict::Untried,
    ..Finding::PASSED
};

fn key(diskseq: u64, resets: u64, cmb_resets: u64) -> Key {
    Key {
        diskseq,
        resets,
        cmb_resets,
    }
}

#[kunit_tests(nvme_csd_proofs)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_drive_decides_in_any_order() {
        let failed = Finding::failed(Reason::NoRoute);
        for (better, worse) in [(Finding::PASSED, NO_COMPARE), (NO_COMPARE, failed)] {
            assert_eq!(better.and(worse), worse);
            assert_eq!(worse.and(better), worse);
        }
        assert_eq!(failed.allows_loads(ONE_DRIVE), Err(Reason::NoRoute));
        assert_eq!(failed.allows_stores(ONE_DRIVE), Err(Reason::NoRoute));
    }

    #[test]
    fn an_untried_store_needs_a_place_for_a_test_block() {
        assert_eq!(NO_COMPARE.allows_stores(ONE_DRIVE), Ok(()));
        assert_eq!(NO_COMPARE.allows_stores(ARRAY), Err(Reason::Unproven));
        assert_eq!(NO_COMPARE.allows_loads(ARRAY), Ok(()));
    }

    #[test]
    fn merging_matters_only_where_addresses_differ() {
        let with = |mapping| Finding {
            mapping,
            ..Finding::PASSED
        };
        let merging = Err(Reason::Merging);
        assert_eq!(with(Mapping::Different).allows_stores(ARRAY), merging);
        assert_eq!(with(Mapping::Different).allows_stores(ONE_DRIVE), Ok(()));
        assert_eq!(with(Mapping::Translated).allows_stores(ARRAY), Ok(()));
    }

    #[test]
    fn a_finding_ends_with_a_reset_of_either_end() -> Result {
        let mut findings = Findings::default();
        findings.put(key(1, 5, 7), NO_COMPARE)?;
        assert_eq!(findings.get(key(1, 5, 7)).map(|it| it.0), Some(NO_COMPARE));
        for other in [key(2, 5, 7), key(1, 6, 7), key(1, 5, 8)] {
            assert_eq!(findings.get(other), None);
        }
        Ok(())
    }

    #[test]
    fn the_oldest_finding_makes_room() -> Result {
        let mut findings = Findings::default();
        for diskseq in 0..=256 {
            findings.put(key(diskseq, 0, 0), Finding::PASSED)?;
        }
        assert!(findings.get(key(0, 0, 0)).is_none());
        assert!(findings.get(key(1, 0, 0)).is_some());
        Ok(())
    }
}
