/* SPDX-License-Identifier: GPL-2.0 */
/* The device's formats in software. Exported, so that the device can be compared with them. */
#ifndef RAIDZ_CODEC_H
#define RAIDZ_CODEC_H

#include <linux/nvme-csd.h>

/* The size of the @zlib that the next two work in. */
size_t raidz_zlib_size(void);

/* Both give the size of their output, or 0 if it does not fit or the input is damaged. */
size_t raidz_deflate(void *zlib, void *to, size_t room, const void *from, size_t size,
		     unsigned int level);
size_t raidz_inflate(void *zlib, void *to, size_t room, const void *from, size_t size);

union nvme_csd_digest raidz_checksum(enum nvme_csd_checksum algorithm, const void *from,
				     size_t size);

#endif /* RAIDZ_CODEC_H */
