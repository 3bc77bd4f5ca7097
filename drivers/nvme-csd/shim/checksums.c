// SPDX-License-Identifier: GPL-2.0
/* The kernel's own checksums, to compare with a device's. */

#include <crypto/sha2.h>
#include <linux/crc32.h>
#include <linux/string.h>
#include <linux/unaligned.h>

#include "shim.h"

__u32 csd_crc32c(const __u8 *data, size_t length)
{
	return ~crc32c(~0, data, length);
}

void csd_sha256_finish(const struct csd_sha256_state *state, __u8 *digest)
{
	struct sha256_ctx hash;

	for (unsigned int n = 0; n < SHA256_STATE_WORDS; n++)
		hash.ctx.state.h[n] = get_unaligned_be32(state->words + 4 * n);
	hash.ctx.bytecount = get_unaligned_le64(state->count);
	memcpy(hash.ctx.buf, state->pending, sizeof(hash.ctx.buf));
	sha256_final(&hash, digest);
}
