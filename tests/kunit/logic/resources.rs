// SPDX-License-Identifier: GPL-2.0

//! Local memory addresses, quotas and rounding.

use crate::{align::Align, extents::Extents, free::FreeWindows, quota::Quota};
use kernel::prelude::*;

#[kunit_tests(nvme_csd_resources)]
mod tests {
    use super::*;

    #[test]
    fn a_large_piece_gets_neighbouring_windows_while_many_are_free() {
        let mut free = FreeWindows::new(16);
        let taken = [1, 8, 2, 2, 2, 2].map(|wanted| free.take(wanted));
        assert_eq!(taken, [0..1, 1..4, 4..6, 6..8, 8..10, 10..11]);
        free.put(0..1);
        free.put(4..6);
        assert_eq!(free.take(2), 4..6);

        let mut only = FreeWindows::new(1);
        assert_eq!(only.take(8), 0..1);
        assert!(only.is_empty());
    }

    #[test]
    fn neighbours_that_were_freed_make_one_gap() -> Result {
        let mut extents = Extents::new(4..304);
        let (a, b, c) = (
            extents.allocate(100)?,
            extents.allocate(100)?,
            extents.allocate(100)?,
        );
        assert_eq!((a.start, b.start, c.start), (4, 104, 204));
        extents.free(&a);
        extents.free(&c);
        assert_eq!(extents.free_bytes(), 200);
        assert_eq!(extents.allocate(104), Err(ENOSPC));
        extents.free(&b);
        assert_eq!(extents.allocate(300), Ok(4..304));
        Ok(())
    }

    #[test]
    fn absurd_lengths_are_refused() {
        let mut extents = Extents::new(4..304);
        assert_eq!(extents.allocate(0), Err(EINVAL));
        assert_eq!(extents.allocate(u64::MAX), Err(ENOSPC));
    }

    #[test]
    fn extents_never_overlap_under_seeded_churn() -> Result {
        let mut extents = Extents::new(8..4096);
        let mut held = [const { 0..0 }; 24];
        let mut seed = 1u32;
        for _ in 0..2000 {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            let slot = (seed >> 8) as usize % held.len();
            extents.free(&core::mem::take(&mut held[slot]));
            if let Ok(new) = extents.allocate(u64::from(seed >> 26) * 8 + 8) {
                assert!(new.start >= 8 && new.end <= 4096 && new.start % 8 == 0);
                assert!(held
                    .iter()
                    .all(|old| old.end <= new.start || new.end <= old.start));
                held[slot] = new;
            }
            let taken: u64 = held.iter().map(|extent| extent.end - extent.start).sum();
            assert_eq!(extents.free_bytes() + taken, 4088);
        }
        Ok(())
    }

    #[test]
    fn a_charge_is_returned_when_dropped() -> Result {
        let quota = Quota::new(10)?;
        let first = quota.charge(7);
        assert!(first.is_some());
        assert!(quota.charge(4).is_none());
        assert!(quota.charge(u64::MAX).is_none());
        drop(first);
        assert!(quota.charge(10).is_some());
        Ok(())
    }

    #[test]
    fn a_charge_needs_room_in_the_outer_quota_too() -> Result {
        let outer = Quota::new(10)?;
        let one = Quota::inside(Some(outer.clone()), 8)?;
        let other = Quota::inside(Some(outer.clone()), 8)?;
        let first = one.charge(7);
        assert!(one.charge(2).is_none() && other.charge(4).is_none());
        assert_eq!([one.used(), other.used(), outer.used()], [7, 0, 7]);
        drop(first);
        assert!(other.charge(8).is_some());
        Ok(())
    }

    #[test]
    fn rounding_does_not_overflow() {
        assert!(Align::new(0).is_none() && Align::new(12).is_none());
        assert_eq!([0, 1, 4, 5].map(|n| Align::DWORD.up(n)), [0, 4, 4, 8]);
        assert_eq!(Align::DWORD.up(u64::MAX), u64::MAX - 3);
    }
}
