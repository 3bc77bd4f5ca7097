// SPDX-License-Identifier: GPL-2.0
/*
 * A device that stalls, is reset or is removed. Commands never time out in this phase, so only the
 * bound on a call can end its wait.
 */

#include <linux/delay.h>

#include "pools.h"

#define CONTROLLER	"$(dirname $(grep -l ^CSD /sys/class/nvme/*/serial))"

static void reset_controller(struct kunit *test)
{
	shell(test, "echo 1 >" CONTROLLER "/reset_controller");
}

static void a_stalled_call_returns_and_its_memory_is_never_touched(struct kunit *test)
{
	struct nvme_csd_memory from = nvme_csd_linear(text(test, SZ_4K), SZ_4K);
	struct nvme_csd_memory to = nvme_csd_linear(blank(test, SZ_4K), SZ_4K);
	size_t *size = (void *)blank(test, sizeof(*size));
	struct rig_counters before = rig_counters(test), after;

	/* The check stalls, so the output is already there to be delivered. */
	arm_fault(test, "stall", "--after", 2);
	ASSERT_ENDS(test, "timeout", nvme_csd_compress(to, from, 6, size));

	/* The next caller is not kept waiting: its work never reaches the device. */
	ASSERT_ENDS(test, "timeout", nvme_csd_compress(to, from, 6, size));
	after = rig_counters(test);
	KUNIT_EXPECT_EQ(test, after.faults_fired - before.faults_fired, 1);
	KUNIT_EXPECT_EQ(test, after.program_runs - before.program_runs, 2);
	KUNIT_EXPECT_EQ(test, after.resets, before.resets);

	reset_controller(test);
	KUNIT_ASSERT_EQ(test, await_device(test), 0);
	KUNIT_EXPECT_TRUE(test, is_blank(to.address, to.size));
	KUNIT_EXPECT_TRUE(test, is_blank(size, sizeof(*size)));
}

static void a_call_that_the_device_finishes_late_writes_nothing(struct kunit *test)
{
	struct nvme_csd_memory from = nvme_csd_linear(text(test, SZ_4K), SZ_4K);
	struct nvme_csd_memory to = nvme_csd_linear(blank(test, SZ_4K), SZ_4K);
	size_t *size = (void *)blank(test, sizeof(*size));
	struct rig_counters before = rig_counters(test), after;

	arm_fault(test, "hold", "--after", 2);
	ASSERT_ENDS(test, "timeout", nvme_csd_compress(to, from, 6, size));
	clear_faults(test);

	/* The device is used again only once the late job has ended, here with no reset. */
	KUNIT_ASSERT_EQ(test, await_device(test), 0);
	after = rig_counters(test);
	KUNIT_EXPECT_EQ(test, after.faults_fired - before.faults_fired, 1);
	KUNIT_EXPECT_EQ(test, after.resets, before.resets);
	KUNIT_EXPECT_TRUE(test, is_blank(to.address, to.size));
	KUNIT_EXPECT_TRUE(test, is_blank(size, sizeof(*size)));
}

static void a_reset_ends_a_stalled_job_and_kills_every_buffer(struct kunit *test)
{
	struct nvme_csd_device *device = get_csd(test);
	u8 *data = noise(test, SZ_4K);
	struct nvme_csd_memory out = nvme_csd_linear(blank(test, SZ_4K), SZ_4K);
	struct nvme_csd_view idle = view_of(test, device, data, SZ_4K);
	struct nvme_csd_step *steps = (void *)blank(test, 2 * sizeof(*steps));
	struct waiter *waiter = (void *)blank(test, sizeof(*waiter));
	struct nvme_csd_view busy = view_of(test, device, data, SZ_4K);
	u64 fired = rig_counters(test).faults_fired;

	steps[0] = (struct nvme_csd_step) { NVME_CSD_COPY_OUT, .from = busy, .memory = out };
	steps[1] = (struct nvme_csd_step) { NVME_CSD_IS_ZERO, .from = busy };
	arm_fault(test, "stall", "--after", 1);
	note_stats();
	start_job(waiter, device, steps, 2);
	while (rig_counters(test).faults_fired == fired && !completion_done(&waiter->done))
		msleep(20);
	KUNIT_EXPECT_FALSE(test, completion_done(&waiter->done));

	reset_controller(test);
	KUNIT_EXPECT_STREQ(test, ending(finish_job(waiter)), "reset");
	ASSERT_ENDS(test, "reset",
		    RUN_STEP(device, NVME_CSD_COPY_OUT, .from = idle, .memory = out));
	KUNIT_EXPECT_TRUE(test, is_blank(out.address, out.size));

	/* The handle of the device outlives its buffers. */
	KUNIT_ASSERT_EQ(test, await_device(test), 0);
	ASSERT_SAME(test, contents(test, device, view_of(test, device, data, SZ_4K)), data, SZ_4K);
}

static void handles_and_records_outlive_the_removal_of_their_device(struct kunit *test)
{
	struct raidz_pool *pool = open_pool(test, pool_config(test, SSD));
	struct record record = write_record(test, pool, 0, SZ_16K, SZ_4K);
	struct nvme_csd_device *device = get_csd(test);
	struct nvme_csd_view view = new_view(test, device, SZ_4K);

	shell(test, "echo 1 >" CONTROLLER "/device/remove");
	KUNIT_EXPECT_STREQ(test, ENDING(RUN_STEP(device, NVME_CSD_ZERO, .to = view)), "no device");
	KUNIT_EXPECT_NULL(test, nvme_csd_alloc(device, SZ_4K));
	KUNIT_EXPECT_NULL(test, nvme_csd_get());
	assert_reads_back(test, pool, record);
	ASSERT_WORK(test, pool, 1, 1);

	/* What comes back is another device. */
	shell(test, "echo 1 >/sys/bus/pci/rescan");
	KUNIT_ASSERT_EQ(test, await_device(test), 0);
	ASSERT_ENDS(test, "no device", RUN_STEP(device, NVME_CSD_ZERO, .to = view));
	ASSERT_ENDS(test, "unsupported", RUN_STEP(get_csd(test), NVME_CSD_ZERO, .to = view));
}

static struct kunit_case cases[] = {
	KUNIT_CASE_SLOW(a_stalled_call_returns_and_its_memory_is_never_touched),
	KUNIT_CASE_SLOW(a_call_that_the_device_finishes_late_writes_nothing),
	KUNIT_CASE_SLOW(a_reset_ends_a_stalled_job_and_kills_every_buffer),
	KUNIT_CASE_SLOW(handles_and_records_outlive_the_removal_of_their_device),
	{}
};

DEVICE_SUITE("stall_recovery", cases);
