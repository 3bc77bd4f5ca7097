// SPDX-License-Identifier: GPL-2.0

#include <crypto/sha2.h>
#include <linux/export.h>
#include <linux/minmax.h>
#include <linux/unaligned.h>
#include <linux/zlib.h>

#include "codec.h"

size_t raidz_zlib_size(void)
{
	return max(zlib_deflate_workspacesize(MAX_WBITS, DEF_MEM_LEVEL),
		   zlib_inflate_workspacesize());
}
EXPORT_SYMBOL_NS_GPL(raidz_zlib_size, "RAIDZ_SAMPLE");

static z_stream stream_between(void *zlib, void *to, size_t room, const void *from, size_t size)
{
	return (z_stream) {
		.workspace = zlib,
		.next_out = to,
		.avail_out = room,
		.next_in = from,
		.avail_in = size,
	};
}

size_t raidz_deflate(void *zlib, void *to, size_t room, const void *from, size_t size,
		     unsigned int level)
{
	z_stream stream = stream_between(zlib, to, room, from, size);
	int status;

	if (zlib_deflateInit(&stream, level) != Z_OK)
		return 0;
	status = zlib_deflate(&stream, Z_FINISH);
	zlib_deflateEnd(&stream);
	return status == Z_STREAM_END ? stream.total_out : 0;
}
EXPORT_SYMBOL_NS_GPL(raidz_deflate, "RAIDZ_SAMPLE");

size_t raidz_inflate(void *zlib, void *to, size_t room, const void *from, size_t size)
{
	z_stream stream = stream_between(zlib, to, room, from, size);
	int status;

	if (zlib_inflateInit(&stream) != Z_OK)
		return 0;
	status = zlib_inflate(&stream, Z_FINISH);
	zlib_inflateEnd(&stream);
	return status == Z_STREAM_END ? stream.total_out : 0;
}
EXPORT_SYMBOL_NS_GPL(raidz_inflate, "RAIDZ_SAMPLE");

static union nvme_csd_digest fletcher4(const void *from, size_t size, bool big_endian)
{
	u64 a = 0, b = 0, c = 0, d = 0;

	for (const void *word = from; word < from + size; word += 4) {
		a += big_endian ? get_unaligned_be32(word) : get_unaligned_le32(word);
		b += a;
		c += b;
		d += c;
	}
	return (union nvme_csd_digest) {
		.fletcher4 = { cpu_to_le64(a), cpu_to_le64(b), cpu_to_le64(c), cpu_to_le64(d) },
	};
}

union nvme_csd_digest raidz_checksum(enum nvme_csd_checksum algorithm, const void *from,
				     size_t size)
{
	union nvme_csd_digest digest;

	if (algorithm != NVME_CSD_SHA256)
		return fletcher4(from, size, algorithm == NVME_CSD_FLETCHER4_BE);
	sha256(from, size, digest.sha256);
	return digest;
}
EXPORT_SYMBOL_NS_GPL(raidz_checksum, "RAIDZ_SAMPLE");
