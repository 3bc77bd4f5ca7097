// SPDX-License-Identifier: GPL-2.0
/* Callers in writeback and short of memory. Lockdep and the workqueue's own checks judge them. */

#include <linux/sched/mm.h>
#include <linux/workqueue.h>

#include "pools.h"

#define SIZE	SZ_16K

/* A call and a record, in a form that can run anywhere. */
struct errand {
	struct work_struct work;
	struct raidz_pool *pool;
	struct raidz_block block;
	u8 *data, *stream, *found;
	size_t stream_size;
	const char *ending;
	int error;
};

static void run_errand(struct work_struct *work)
{
	struct errand *errand = container_of(work, struct errand, work);

	errand->ending = ENDING(nvme_csd_compress(nvme_csd_linear(errand->stream, SIZE),
						  nvme_csd_linear(errand->data, SIZE), 6,
						  &errand->stream_size));
	errand->error = write_and_wait(errand->pool, &errand->block, errand->data) ?:
			read_and_wait(errand->pool, &errand->block, errand->found);
}

static struct errand *new_errand(struct kunit *test, struct raidz_pool *pool)
{
	struct errand *errand = (void *)blank(test, sizeof(*errand));

	*errand = (struct errand) {
		.pool = pool,
		.block.size = SIZE,
		.data = text(test, SIZE),
		.stream = blank(test, SIZE),
		.found = blank(test, SIZE),
	};
	INIT_WORK(&errand->work, run_errand);
	return errand;
}

static void assert_errand(struct kunit *test, const struct errand *errand, const char *ending)
{
	KUNIT_ASSERT_STREQ(test, errand->ending, ending);
	if (!strcmp(ending, "ok"))
		assert_inflates_to(test, errand->stream, errand->stream_size, errand->data, SIZE);
	else
		KUNIT_ASSERT_TRUE(test, is_blank(errand->stream, SIZE));
	KUNIT_ASSERT_EQ(test, errand->error, 0);
	ASSERT_SAME(test, errand->found, errand->data, SIZE);
}

static void run_with_flags(struct kunit *test, unsigned int flags, const char *ending,
			   bool offloaded)
{
	struct errand *errand = new_errand(test, open_pool(test, pool_config(test, SSD)));
	unsigned int before = current->flags, saved = memalloc_flags_save(flags);

	run_errand(&errand->work);
	KUNIT_EXPECT_EQ(test, current->flags, before | flags);
	memalloc_flags_restore(saved);
	assert_errand(test, errand, ending);
	ASSERT_WORK(test, errand->pool, offloaded ? 2 : 0, offloaded ? 0 : 2);
}

static void callers_that_may_start_no_io_are_offloaded(struct kunit *test)
{
	run_with_flags(test, PF_MEMALLOC_NOIO, "ok", true);
	run_with_flags(test, PF_MEMALLOC_NOFS, "ok", true);
}

static void a_caller_in_reclaim_is_left_to_software(struct kunit *test)
{
	run_with_flags(test, PF_MEMALLOC, "host memory", false);
}

static void a_worker_that_reclaim_waits_for_is_offloaded(struct kunit *test)
{
	struct errand *errand = new_errand(test, open_pool(test, pool_config(test, SSD)));
	struct workqueue_struct *queue = alloc_ordered_workqueue("writeback-test", WQ_MEM_RECLAIM);

	KUNIT_ASSERT_NOT_NULL(test, queue);
	queue_work(queue, &errand->work);
	destroy_workqueue(queue);
	assert_errand(test, errand, "ok");
	ASSERT_WORK(test, errand->pool, 2, 0);
}

/* The stores are there for the kernel to warn of any flush that such a workqueue may not make. */
static void stores_to_a_file_have_a_rescuer(struct kunit *test)
{
	static const char * const paths[] = { "/mnt/src/target", "/mnt/dst/target" };
	struct nvme_csd_device *device = get_csd(test);
	u8 *data = noise(test, SIZE);
	struct nvme_csd_view view = view_of(test, device, data, SIZE - 1);

	shell(test, "grep -qsx kworker/R-nvme_csd_files /proc/[0-9]*/comm");
	for (int n = 0; n < ARRAY_SIZE(paths); n++) {
		struct file *file = create_file(test, paths[n]);

		ASSERT_OK(test, RUN_STEP(device, NVME_CSD_STORE, .from = view,
					 .target = get_target(test, device, file)));
		ASSERT_SAME(test, read_file(test, file, 0, SIZE - 1), data, SIZE - 1);
	}
}

/* Lockdep then reports any allocation of the caller's that could enter a filesystem. */
static void a_lock_that_reclaim_takes_can_be_held(struct kunit *test)
{
	static DEFINE_MUTEX(lock);
	struct errand *errand = new_errand(test, open_pool(test, pool_config(test, SSD)));

	fs_reclaim_acquire(GFP_KERNEL);
	might_lock(&lock);
	fs_reclaim_release(GFP_KERNEL);

	scoped_guard(mutex, &lock)
		run_errand(&errand->work);
	assert_errand(test, errand, "ok");
	KUNIT_EXPECT_TRUE(test, debug_locks);
}

/* Fails the first allocation that the caller makes, then the second, until it makes no more. */
static void no_failed_allocation_loses_a_call_or_a_record(struct kunit *test)
{
	struct raidz_pool *pool = open_pool(test, pool_config(test, SSD));
	unsigned int refused = 0, unused = 0;

	shell(test, "cd /sys/kernel/debug/failslab && echo 0 >verbose && echo N >ignore-gfp-wait");
	for (unsigned int nth = 1; !unused; nth++) {
		union nvme_csd_digest expected, found;
		u8 *data = noise(test, 512);
		const char *end;

		current->fail_nth = nth;
		end = ENDING(nvme_csd_checksum(NVME_CSD_SHA256, nvme_csd_linear(data, 512),
					       &found));
		unused = xchg(&current->fail_nth, 0);

		expected = raidz_checksum(NVME_CSD_SHA256, data, 512);
		if (!strcmp(end, "ok"))
			KUNIT_ASSERT_MEMEQ(test, &found, &expected, sizeof(found));
		else
			KUNIT_ASSERT_STREQ_MSG(test, end, "host memory", "allocation %u", nth);
		refused += !!strcmp(end, "ok");
	}
	KUNIT_EXPECT_GT(test, refused, 0);

	unused = 0;
	for (unsigned int nth = 1; !unused; nth++) {
		struct record record = { .block.size = SZ_8K, .data = text(test, SZ_8K) };
		int error;

		current->fail_nth = nth;
		error = write_and_wait(pool, &record.block, record.data);
		unused = xchg(&current->fail_nth, 0);
		KUNIT_ASSERT_EQ_MSG(test, error, 0, "allocation %u", nth);
		assert_reads_back(test, pool, record);
	}
	KUNIT_EXPECT_GT(test, raidz_stats(pool).in_software, 0);
}

static struct kunit_case cases[] = {
	KUNIT_CASE(callers_that_may_start_no_io_are_offloaded),
	KUNIT_CASE(a_caller_in_reclaim_is_left_to_software),
	KUNIT_CASE(a_worker_that_reclaim_waits_for_is_offloaded),
	KUNIT_CASE(stores_to_a_file_have_a_rescuer),
	KUNIT_CASE(a_lock_that_reclaim_takes_can_be_held),
	KUNIT_CASE_SLOW(no_failed_allocation_loses_a_call_or_a_record),
	{}
};

DEVICE_SUITE("healthy_writeback", cases);
