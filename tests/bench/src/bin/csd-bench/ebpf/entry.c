// SPDX-License-Identifier: MIT OR Apache-2.0
// The histogram of range 1, in range 2.
#include "loop.c"

void entry(const u8 *data, u64 size)
{
	// Not inlined, as under `csdctl run`.
	[[clang::noinline]] csd_chunk(csd_range(2), data, size, 0);
}
