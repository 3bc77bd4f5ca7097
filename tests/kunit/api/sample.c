// SPDX-License-Identifier: GPL-2.0
/* The sample's two pipelines: what they put on the disks, and the way that it takes there. */

#include "pools.h"

struct shape {
	const char *name;
	size_t size;
	size_t noisy;
	bool compressed;
};

static const struct shape shapes[] = {
	{ "512 bytes, so two columns are empty", 512, 0, false },
	{ "compressed, with short columns", SZ_32K + 3, 14000, true },
	{ "random, with a short column", 5 * SZ_4K - 1, SZ_32K, false },
	{ "saving a sector, but not an eighth", SZ_64K, 58000, false },
};

KUNIT_ARRAY_PARAM_DESC(shape, shapes, name);

/* Reads a record with none of the sample's code, and checks its padding, checksum and parity. */
static void assert_on_disks(struct kunit *test, const struct raidz_config *config,
			    struct record record)
{
	size_t sectors = record.block.stored / RAIDZ_SECTOR, size = record.block.size, at = 0;
	struct nvme_csd_memory columns[DISKS];
	u8 *stored = blank(test, record.block.stored);
	union nvme_csd_digest checksum;

	for (unsigned int n = 0; n < DISKS; n++) {
		size_t length = DIV_ROUND_UP(sectors - min(n < DATA_DISKS ? n : 0, sectors),
					     DATA_DISKS);

		length *= RAIDZ_SECTOR;
		columns[n] = nvme_csd_linear(read_file(test, config->disks[n],
						       record.block.position, length), length);
		if (n < DATA_DISKS) {
			memcpy(stored + at, columns[n].address, length);
			at += length;
		}
	}
	for (unsigned int row = 0; row < RAIDZ_PARITY; row++)
		ASSERT_SAME(test, columns[DATA_DISKS + row].address,
			    parity_by_rule(test, STRIPE(RAIDZ, DATA_DISKS, RAIDZ_PARITY), columns,
					   row),
			    columns[0].size);
	checksum = raidz_checksum(record.block.algorithm, stored, at);
	KUNIT_ASSERT_MEMEQ(test, &record.block.checksum, &checksum, sizeof(checksum));

	if (record.block.compressed) {
		/* The last byte that is not zero must be in the stream's final 4, its checksum. */
		while (!stored[at - 1])
			at--;
		assert_inflates_to(test, stored, min(at + 4, record.block.stored), record.data,
				   size);
		KUNIT_ASSERT_EQ(test, raidz_inflate(blank(test, raidz_zlib_size()),
						    blank(test, size), size,
						    stored, at - 1), 0);
	} else {
		ASSERT_SAME(test, stored, record.data, size);
		KUNIT_ASSERT_NULL(test, memchr_inv(stored + size, 0, at - size));
	}
}

static void both_paths_write_one_format_and_read_each_other_s_records(struct kunit *test)
{
	const struct shape *shape = test->param_value;
	struct raidz_config config = pool_config(test, SSD);
	struct raidz_pool *pools[2];

	pools[0] = open_pool(test, config);
	config.software_only = true;
	pools[1] = open_pool(test, config);

	for (int writer = 0; writer < 2; writer++) {
		struct record record;

		/* These leave rubbish where the padding will be, in each of the workspaces. */
		for (int n = 0; n < 4; n++)
			write_record(test, pools[writer], 0, SZ_128K, SZ_128K);
		record = write_record(test, pools[writer], 0, shape->size, shape->noisy);
		KUNIT_ASSERT_EQ(test, record.block.compressed, shape->compressed);
		assert_reads_back(test, pools[!writer], record);
		assert_on_disks(test, &config, record);
	}
	ASSERT_WORK(test, pools[0], 6, 0);
	ASSERT_WORK(test, pools[1], 0, 6);
}

static void a_record_of_16_mib_stays_on_the_device(struct kunit *test)
{
	struct raidz_config config = pool_config(test, SSD);
	struct raidz_pool *pool;

	config.max_record = NVME_CSD_MAX_BYTES;
	pool = open_pool(test, config);
	assert_reads_back(test, pool, write_record(test, pool, 0, NVME_CSD_MAX_BYTES, SZ_8M));
	ASSERT_WORK(test, pool, 2, 0);
}

/* An SSD and the device both count a byte that goes between them. */
static void assert_crossed_once(struct kunit *test, struct rig_counters before,
				struct rig_counters after,
				u64 input, u64 on_disks)
{
	u64 host = after.host_bytes - before.host_bytes;

	kunit_info(test, "host_bytes %llu for records of %llu bytes\n", host, input);
	KUNIT_EXPECT_GE(test, host, input);
	KUNIT_EXPECT_LE(test, host * 100, input * 105);
	KUNIT_EXPECT_GE(test, (after.peer_bytes - before.peer_bytes) * 10, on_disks * 19);
}

static void a_record_crosses_host_memory_once(struct kunit *test)
{
	struct raidz_pool *pool = open_pool(test, pool_config(test, SSD));
	struct rig_counters start, written;
	struct record records[8];
	u64 data = 0, parity = 0;

	shell(test, "sync");
	start = rig_counters(test);
	for (unsigned int n = 0; n < 8; n++) {
		records[n] = write_record(test, pool, n * SZ_128K, SZ_128K, n * 18000);
		data += records[n].block.stored;
		parity += RAIDZ_PARITY * raidz_footprint(pool, records[n].block.stored);
	}
	KUNIT_ASSERT_EQ(test, raidz_sync(pool), 0);
	written = rig_counters(test);
	assert_crossed_once(test, start, written, SZ_1M, data + parity);

	for (unsigned int n = 0; n < 8; n++)
		assert_reads_back(test, pool, records[n]);
	assert_crossed_once(test, written, rig_counters(test), SZ_1M, data);
	ASSERT_WORK(test, pool, 16, 0);
}

static const enum disk_kind disk_kinds[] = { SSD, LOOP };

static void name_disk_kind(const enum disk_kind *kind, char *name)
{
	strscpy(name, *kind == SSD ? "peer-to-peer" : "through the page cache",
		KUNIT_PARAM_DESC_SIZE);
}

KUNIT_ARRAY_PARAM(disk_kind, disk_kinds, name_disk_kind);

static void each_path_sees_what_the_other_has_overwritten(struct kunit *test)
{
	struct raidz_config config = pool_config(test, *(const enum disk_kind *)test->param_value);
	struct raidz_pool *pool = open_pool(test, config);
	struct record record = write_record(test, pool, 0, SZ_32K, SZ_16K);

	arm_fault(test, "fail", "--every", 1);
	assert_reads_back(test, pool, record);
	record = write_record(test, pool, 0, SZ_32K, SZ_16K);
	ASSERT_WORK(test, pool, 1, 2);
	clear_faults(test);

	assert_reads_back(test, pool, record);
	record = write_record(test, pool, 0, SZ_32K, SZ_16K);
	ASSERT_WORK(test, pool, 3, 2);
	arm_fault(test, "fail", "--every", 1);
	assert_reads_back(test, pool, record);

	/* Parity would have hidden a stale column. */
	KUNIT_EXPECT_EQ(test, raidz_stats(pool).rebuilt, 0);
	KUNIT_ASSERT_EQ(test, raidz_sync(pool), 0);
	assert_on_disks(test, &config, record);
}

static void wrong_block_pointers_are_refused(struct kunit *test)
{
	static const struct raidz_block blocks[] = {
		{ .position = 512, .size = SZ_4K, .stored = SZ_4K },
		{ .size = 0 },
		{ .size = SZ_256K, .stored = SZ_256K },
		{ .size = SZ_4K, .stored = SZ_4K, .algorithm = NVME_CSD_SHA256 + 1 },
		{ .size = SZ_4K, .stored = SZ_1M },
		{ .size = SZ_8K, .stored = SZ_1M, .compressed = true },
	};
	struct raidz_pool *pool = open_pool(test, pool_config(test, SSD));

	for (unsigned int n = 0; n < ARRAY_SIZE(blocks); n++)
		KUNIT_EXPECT_EQ_MSG(test, read_and_wait(pool, &blocks[n], NULL), -EINVAL,
				    "block %u", n);
}

static void the_driver_cannot_be_unloaded_under_a_caller(struct kunit *test)
{
	struct raidz_pool *pool = open_pool(test, pool_config(test, SSD));
	struct record record = write_record(test, pool, 0, SZ_16K, 0);
	const char *complaint = shell(test, "! rmmod nvme_csd");

	KUNIT_EXPECT_NOT_NULL_MSG(test, strstr(complaint, "raidz_sample"), "%s", complaint);
	assert_reads_back(test, pool, record);
	ASSERT_WORK(test, pool, 2, 0);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_PARAM(both_paths_write_one_format_and_read_each_other_s_records,
			 shape_gen_params),
	KUNIT_CASE_SLOW(a_record_of_16_mib_stays_on_the_device),
	KUNIT_CASE_SLOW(a_record_crosses_host_memory_once),
	KUNIT_CASE_PARAM_ATTR(each_path_sees_what_the_other_has_overwritten,
			      disk_kind_gen_params, { .speed = KUNIT_SPEED_SLOW }),
	KUNIT_CASE(wrong_block_pointers_are_refused),
	KUNIT_CASE(the_driver_cannot_be_unloaded_under_a_caller),
	{}
};

DEVICE_SUITE("healthy_sample", cases);
