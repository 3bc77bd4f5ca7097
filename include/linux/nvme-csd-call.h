/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * Compression, checksums and parity on an NVMe computational device, in one call each. A module
 * under any licence can use these functions. It needs MODULE_IMPORT_NS("NVME_CSD").
 *
 * Each function picks a device, and sleeps at most nvme_csd's call_timeout_ms. All are safe in
 * writeback, because none of their allocations starts I/O. The device works on copies, so nothing
 * touches the caller's pages after the call has returned. A second run on the device checks every
 * output, and a CRC-32C on both sides checks every copy.
 */
#ifndef _LINUX_NVME_CSD_CALL_H
#define _LINUX_NVME_CSD_CALL_H

#include <linux/types.h>

struct scatterlist;

/* The largest struct nvme_csd_memory that a call or a step accepts. */
#define NVME_CSD_MAX_BYTES	(16 << 20)
/* The most data and parity columns in a stripe, together. */
#define NVME_CSD_MAX_COLUMNS	64

/**
 * enum nvme_csd_answer - how a call or a job ended
 * @NVME_CSD_OK: done
 * @NVME_CSD_NO_ROOM: the output of compression or decompression does not fit
 * @NVME_CSD_UNAVAILABLE: do it in software. This includes damaged input and invalid arguments, so
 *	that the caller's software path decides on those
 *
 * The caller's memory is written only on %NVME_CSD_OK.
 */
enum nvme_csd_answer {
	NVME_CSD_OK,
	NVME_CSD_NO_ROOM,
	NVME_CSD_UNAVAILABLE,
};

/**
 * struct nvme_csd_memory - kernel memory of any kind and alignment
 * @address: where it is mapped, or NULL to use @sg
 * @sg: a terminated list with at least @size bytes; it needs no DMA mapping
 * @size: in bytes
 */
struct nvme_csd_memory {
	void *address;
	struct scatterlist *sg;
	size_t size;
};

static inline struct nvme_csd_memory nvme_csd_linear(const void *address, size_t size)
{
	return (struct nvme_csd_memory) { .address = (void *)address, .size = size };
}

static inline struct nvme_csd_memory nvme_csd_scattered(struct scatterlist *sg, size_t size)
{
	return (struct nvme_csd_memory) { .sg = sg, .size = size };
}

/* Fletcher-4 reads 32-bit words in the named byte order, so it takes a multiple of 4 bytes. */
enum nvme_csd_checksum {
	NVME_CSD_FLETCHER4_LE,
	NVME_CSD_FLETCHER4_BE,
	NVME_CSD_SHA256,
};

union nvme_csd_digest {
	__le64 fletcher4[4];
	u8 sha256[32];
};

/**
 * enum nvme_csd_scheme - how parity is computed
 * @NVME_CSD_CAUCHY: Reed-Solomon with ISA-L's Cauchy matrix
 * @NVME_CSD_RAIDZ: ZFS's P, Q and R, for one to three parity columns
 * @NVME_CSD_RAID6: md's P and Q, for one or two
 */
enum nvme_csd_scheme {
	NVME_CSD_CAUCHY,
	NVME_CSD_RAIDZ,
	NVME_CSD_RAID6,
};

/**
 * struct nvme_csd_stripe - the shape of an array of columns
 * @scheme: the kind of parity
 * @data: the number of data columns, which come first. One that is shorter than the parity
 *	columns, or empty, is treated as padded with zeros
 * @parity: the number of parity columns, which all have one size
 */
struct nvme_csd_stripe {
	enum nvme_csd_scheme scheme;
	unsigned int data;
	unsigned int parity;
};

/* Writes a zlib stream (RFC 1950) at @level, from 1 to 9, and its length to @size. */
enum nvme_csd_answer nvme_csd_compress(struct nvme_csd_memory to, struct nvme_csd_memory from,
				       unsigned int level, size_t *size);
/* The same for a zstd frame (RFC 8878) with its content's size and checksum, at 1 to 19. */
enum nvme_csd_answer nvme_csd_compress_zstd(struct nvme_csd_memory to, struct nvme_csd_memory from,
					    unsigned int level, size_t *size);
/* Reads a zlib stream, and ignores any padding after it. */
enum nvme_csd_answer nvme_csd_decompress(struct nvme_csd_memory to, struct nvme_csd_memory from,
					 size_t *size);
enum nvme_csd_answer nvme_csd_checksum(enum nvme_csd_checksum algorithm,
				       struct nvme_csd_memory from, union nvme_csd_digest *digest);
/* Writes the parity columns. */
enum nvme_csd_answer nvme_csd_generate(struct nvme_csd_stripe stripe,
				       const struct nvme_csd_memory *columns);
/*
 * Writes each column n, data or parity, that has bit n set in @lost. If the other columns
 * contradict each other, the answer is NVME_CSD_UNAVAILABLE.
 */
enum nvme_csd_answer nvme_csd_rebuild(struct nvme_csd_stripe stripe,
				      const struct nvme_csd_memory *columns, u64 lost);

#endif /* _LINUX_NVME_CSD_CALL_H */
