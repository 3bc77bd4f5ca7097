// SPDX-License-Identifier: GPL-2.0
/* Loads and stores, on block devices and files. */

#include <linux/blkdev.h>

#include "support.h"

struct place {
	const char *name;
	/* NULL for a disk. */
	const char *path;
	enum disk_kind disk;
	bool p2p;
};

static const struct place places[] = {
	{ "an SSD", .disk = SSD, .p2p = true },
	{ "a loop device", .disk = LOOP },
	{ "ext4", "/mnt/src/target", .p2p = true },
	{ "XFS", "/mnt/dst/target", .p2p = true },
	{ "tmpfs", "/tmp/target" },
};

KUNIT_ARRAY_PARAM_DESC(place, places, name);

static void assert_round_trip(struct kunit *test, struct nvme_csd_device *device, struct file *file,
			      loff_t position, size_t size)
{
	struct nvme_csd_target *target = get_target(test, device, file);
	u8 *stored = noise(test, size), *loaded = noise(test, size);
	struct nvme_csd_view view = view_of(test, device, stored, size);

	ASSERT_OK(test, RUN_STEP(device, NVME_CSD_STORE, .from = view, .target = target,
				 .position = position));
	ASSERT_SAME(test, read_file(test, file, position, size), stored, size);
	write_file(test, file, position, loaded, size);
	ASSERT_OK(test, RUN_STEP(device, NVME_CSD_LOAD, .to = view, .target = target,
				 .position = position));
	ASSERT_SAME(test, contents(test, device, view), loaded, size);
}

static void stores_and_loads_agree_with_the_kernel_s_own_io(struct kunit *test)
{
	const struct place *place = test->param_value;
	struct file *file = place->path ? create_file(test, place->path) :
					  open_disk(test, place->disk, 0);
	struct nvme_csd_device *device = get_csd(test);

	KUNIT_EXPECT_EQ(test, nvme_csd_target_p2p_unit(get_target(test, device, file)),
			place->p2p ? PAGE_SIZE : 0);
	assert_round_trip(test, device, file, SZ_8K, SZ_16K + 5);
	assert_round_trip(test, device, file, 1001, 513);
}

static void io_past_the_end_of_a_disk_is_counted_against_the_file(struct kunit *test)
{
	struct nvme_csd_device *device = get_csd(test);
	struct file *disk = open_disk(test, SSD, 0);
	struct nvme_csd_view view = new_view(test, device, SZ_8K);
	struct nvme_csd_step step = {
		.to = view,
		.from = view,
		.target = get_target(test, device, disk),
		.position = bdev_nr_bytes(file_bdev(disk)) - SZ_4K,
	};

	step.action = NVME_CSD_LOAD;
	ASSERT_ENDS(test, "file", run_job(device, &step, 1));
	step.action = NVME_CSD_STORE;
	ASSERT_ENDS(test, "file", run_job(device, &step, 1));
	step.position = -SZ_4K;
	ASSERT_ENDS(test, "unsupported", run_job(device, &step, 1));
}

static void a_lost_transfer_or_a_failed_proof_changes_no_byte(struct kunit *test)
{
	struct file *file = create_file(test, "/mnt/dst/target");
	struct nvme_csd_device *device = get_csd(test);
	struct nvme_csd_target *target = get_target(test, device, file);
	u64 before = rig_counters(test).faults_fired;
	struct nvme_csd_view view = new_view(test, device, SZ_16K);
	u8 *data = noise(test, SZ_16K);

	write_file(test, file, 0, data, SZ_16K);
	arm_fault(test, "drop", "--after", 1);
	ASSERT_OK(test, RUN_STEP(device, NVME_CSD_LOAD, .to = view, .target = target));
	ASSERT_SAME(test, contents(test, device, view), data, SZ_16K);
	KUNIT_EXPECT_EQ(test, rig_counters(test).faults_fired, before + 1);

	arm_fault(test, "drop --at write", "--every", 1);
	KUNIT_EXPECT_EQ(test, nvme_csd_target_p2p_unit(get_target(test, device, file)), 0);
	ASSERT_OK(test, RUN_STEP(device, NVME_CSD_STORE, .from = view, .target = target,
				 .position = SZ_16K));
	ASSERT_SAME(test, read_file(test, file, SZ_16K, SZ_16K), data, SZ_16K);
	clear_faults(test);
	KUNIT_EXPECT_EQ(test, nvme_csd_target_p2p_unit(get_target(test, device, file)), PAGE_SIZE);
}

static void a_character_device_is_no_target(struct kunit *test)
{
	struct file *file = create_file(test, "/dev/null");

	note_stats();
	KUNIT_EXPECT_NULL(test, nvme_csd_target_get(get_csd(test), file));
	KUNIT_EXPECT_EQ(test, fallbacks(NVME_CSD_FALLBACK_UNSUPPORTED), 1);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_PARAM(stores_and_loads_agree_with_the_kernel_s_own_io, place_gen_params),
	KUNIT_CASE(io_past_the_end_of_a_disk_is_counted_against_the_file),
	KUNIT_CASE(a_lost_transfer_or_a_failed_proof_changes_no_byte),
	KUNIT_CASE(a_character_device_is_no_target),
	{}
};

DEVICE_SUITE("healthy_targets", cases);
