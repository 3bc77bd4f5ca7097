// SPDX-License-Identifier: MIT OR Apache-2.0

use super::{Lock, Locks};
use crate::io::Scratch;

#[test]
fn leases_never_overlap_and_a_dropped_one_is_free_again() {
    let scratch = Scratch::new();
    scratch.file("node", b"");
    let open = || Locks::open(&scratch.path("node")).unwrap();
    let lease = |bytes| open().lease(512..4096, bytes, 512).unwrap();
    let [first, second, third] = [1000, 512, 2048].map(|bytes| lease(bytes).unwrap());
    let ranges = [&first, &second, &third].map(|it| it.range());
    assert_eq!(ranges, [512..1512, 1536..2048, 2048..4096]);
    assert!(lease(512).is_none());

    drop(second);
    assert_eq!(open().leased_bytes(512..4096), 3048);
    assert!(lease(1024).is_none());
    assert_eq!(lease(512).unwrap().range(), 1536..2048);

    assert!(first.locks().take(Lock::Set(1)) && !third.locks().take(Lock::Set(1)));
    drop(first);
    assert!(third.locks().take(Lock::Set(1)) && !third.locks().sees_lease());
}
