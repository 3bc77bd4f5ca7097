// SPDX-License-Identifier: GPL-2.0

//! Which program has which index of a device.

use crate::slots::{Slots, Tenant};
use kernel::prelude::*;

const INDEXES: [u16; 3] = [0, 2, 4];

fn tenant(program: u64) -> Tenant {
    Tenant { program, epoch: 0 }
}

/// Programs 0, 2 and 4, each at the index of that number.
fn full() -> Result<Slots> {
    let mut slots = Slots::default();
    while let Some(index) = slots.take(&INDEXES)? {
        slots.settle(index, tenant(index.into()));
    }
    Ok(slots)
}

#[kunit_tests(nvme_csd_tenants)]
mod tests {
    use super::*;

    #[test]
    fn the_idle_program_that_ran_longest_ago_makes_way() -> Result {
        let mut slots = full()?;
        for index in [0, 4, 2] {
            assert_eq!(slots.start_run(tenant(index.into())), Some(index));
        }
        slots.end_run(2);
        slots.end_run(4);
        assert_eq!(slots.abandoned(), None);
        assert!(slots.evict());
        assert_eq!(slots.abandoned(), Some(4));
        slots.free(4);
        assert_eq!(slots.take(&INDEXES), Ok(Some(4)));
        Ok(())
    }

    #[test]
    fn an_index_that_takes_no_download_is_not_tried_again() -> Result {
        let mut slots = Slots::default();
        for index in INDEXES {
            assert_eq!(slots.take(&INDEXES), Ok(Some(index)));
            slots.rule_out(index)?;
        }
        assert_eq!((slots.abandoned(), slots.take(&INDEXES)), (None, Ok(None)));
        assert_eq!(slots.take(&[0, 3]), Ok(Some(3)));
        Ok(())
    }

    #[test]
    fn a_busy_victim_starts_no_run_but_keeps_its_index_until_it_is_idle() -> Result {
        let mut slots = full()?;
        for index in INDEXES {
            slots.start_run(tenant(index.into()));
        }
        assert!(slots.evict());
        assert_eq!(slots.start_run(tenant(0)), None);
        assert_eq!((slots.abandoned(), slots.take(&INDEXES)), (None, Ok(None)));
        slots.end_run(0);
        assert_eq!(slots.abandoned(), Some(0));
        Ok(())
    }

    #[test]
    fn a_program_is_not_found_in_a_later_epoch_and_is_forgotten_in_all() -> Result {
        let mut slots = full()?;
        let later = Tenant {
            program: 2,
            epoch: 1,
        };
        assert_eq!(slots.start_run(later), None);
        slots.settle(4, later);
        slots.forget(2);
        for index in [2, 4] {
            assert_eq!(slots.abandoned(), Some(index));
            slots.free(index);
        }
        assert_eq!(slots.abandoned(), None);
        Ok(())
    }
}
