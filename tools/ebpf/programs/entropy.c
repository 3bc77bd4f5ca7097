// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * usage: csdctl run entropy FILE
 *
 * Prints the Shannon entropy of the file's bytes, in bits for each byte.
 */
#include <nvme_csd_bpf.h>

struct histogram {
	u64 counts[256];
};

CSD_STATE(struct histogram);

void csd_start(struct histogram *state)
{
	if (csd_argument_count())
		csd_fail("takes no argument after FILE");
}

void csd_chunk(struct histogram *state, const u8 *data, u64 size, u64 offset)
{
	const u8 *end = data + size;

	/* Every access is bounds-checked, so load eight bytes at once. Alignment is not needed. */
	for (; end - data >= 8; data += 8) {
		u64 bytes = *(const u64 *)data;

#pragma GCC unroll 8
		for (int i = 0; i < 8; i++)
			state->counts[bytes >> 8 * i & 255]++;
	}
	for (; data < end; data++)
		state->counts[*data]++;
}

void csd_merge(struct histogram *total, const struct histogram *part)
{
	for (int byte = 0; byte < 256; byte++)
		total->counts[byte] += part->counts[byte];
}

/* The sum of p * log2(1 / p), where p is a byte's share of the file. */
void csd_finish(struct histogram *state)
{
	u64 size = 0, shift = 0, sum = 0;

	for (int byte = 0; byte < 256; byte++)
		size += state->counts[byte];
	while (size >> shift >> 32)
		shift++;
	for (int byte = 0; size && byte < 256; byte++) {
		u64 count = state->counts[byte];
		/* These have 32 and 26 fraction bits, and their product is less than 1. */
		u64 share = (count >> shift << 32) / (size >> shift);
		u64 bits = (csd_log2(size) - csd_log2(count)) >> 6;

		sum += share * bits;
	}
	csd_print_fixed(sum >> 26, 6);
	csd_print("\n");
}
