// SPDX-License-Identifier: MIT OR Apache-2.0

use std::fs::File;
use std::os::unix::fs::FileExt;

use super::{Extent, Extents};
use crate::io::Scratch;

/// Which holes are seen depends on the filesystem, so this asks only for what must hold on all.
#[test]
fn extents_cover_the_file_in_whole_units_and_no_hole_has_data() {
    const UNIT: u64 = 64 << 10;
    let folder = Scratch::new();
    let file = File::create_new(folder.path("sparse")).unwrap();
    let written = [3 * UNIT - 1, 3 * UNIT, 4 * UNIT, 5 * UNIT, 20 * UNIT + 9000];
    for position in written {
        file.write_all_at(b"x", position).unwrap();
    }
    file.set_len(40 * UNIT + 5).unwrap();

    let mut end = 0;
    for extent in Extents::new(&file, UNIT, 2 * UNIT, 0..40 * UNIT) {
        let (Extent::Data(range) | Extent::Hole(range)) = &extent;
        let fits = match extent {
            Extent::Data(_) => range.end - range.start <= 2 * UNIT,
            Extent::Hole(_) => !written.iter().any(|position| range.contains(position)),
        };
        let follows = range.start == end && range.end > end && range.end % UNIT == 0;
        assert!(fits && follows, "{extent:?}");
        end = range.end;
    }
    assert_eq!(end, 40 * UNIT);
}
