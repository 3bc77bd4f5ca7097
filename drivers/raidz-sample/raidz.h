/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A ZFS-style record store: each record is compressed, checksummed, and striped over several disks
 * with two parity columns. A computational device does the work, and software whenever it cannot.
 *
 * It stands where a filesystem's I/O pipeline would. Its user decides where records go, and keeps
 * their block pointers.
 */
#ifndef RAIDZ_H
#define RAIDZ_H

#include <linux/nvme-csd.h>
#include <linux/sizes.h>

#define RAIDZ_SECTOR	SZ_4K
#define RAIDZ_PARITY	2
#define RAIDZ_MIN_DISKS	4
#define RAIDZ_MAX_DISKS	12

/**
 * struct raidz_config - what a pool is made of
 * @disks: block devices that stay open until raidz_close(). Up to two may be NULL, for missing
 * @width: the number of disks
 * @max_record: in bytes, at most %NVME_CSD_MAX_BYTES
 * @level: of zlib, from 1 to 9
 * @software_only: use no device, even if one exists
 */
struct raidz_config {
	struct file *disks[RAIDZ_MAX_DISKS];
	unsigned int width;
	size_t max_record;
	unsigned int level;
	bool software_only;
};

/**
 * struct raidz_block - a block pointer. The user sets the first three fields, and a write the rest
 * @position: where the record's column starts on each disk: a multiple of %RAIDZ_SECTOR
 * @size: of the record, in bytes
 * @algorithm: of @checksum
 * @compressed: whether the disks hold a zlib stream, or the record as it is
 * @stored: the size of that, padded with zeros to whole sectors
 * @checksum: of the stored bytes
 */
struct raidz_block {
	loff_t position;
	size_t size;
	enum nvme_csd_checksum algorithm;

	bool compressed;
	size_t stored;
	union nvme_csd_digest checksum;
};

/* Reads and writes that succeeded, by who did the work, and the reads that needed parity. */
struct raidz_stats {
	unsigned long on_device;
	unsigned long in_software;
	unsigned long rebuilt;
};

struct raidz_pool;

/* Gives an error pointer on failure. */
struct raidz_pool *raidz_open(const struct raidz_config *config);
/* Every read and write must have called back. */
void raidz_close(struct raidz_pool *pool);

/* The most that a record of @size bytes takes on each disk. */
size_t raidz_footprint(const struct raidz_pool *pool, size_t size);

/*
 * Both are safe in writeback. @block and @data must stay valid until @done, which is called once,
 * with 0 or an errno, and may not wait for the pool. After a failed read, @data is undefined.
 */
typedef void (*raidz_done_t)(void *context, int error);
void raidz_write(struct raidz_pool *pool, struct raidz_block *block, const void *data,
		 raidz_done_t done, void *context);
void raidz_read(struct raidz_pool *pool, const struct raidz_block *block, void *data,
		raidz_done_t done, void *context);

/* Makes the writes that have called back durable. */
int raidz_sync(struct raidz_pool *pool);

struct raidz_stats raidz_stats(const struct raidz_pool *pool);

#endif /* RAIDZ_H */
