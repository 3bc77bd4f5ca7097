/* SPDX-License-Identifier: GPL-2.0 */
/* What the suites for the kernel API share. Whatever takes a test is undone when that test ends. */
#ifndef CSD_TEST_SUPPORT_H
#define CSD_TEST_SUPPORT_H

#include <kunit/test.h>
#include <linux/nvme-csd.h>
#include <linux/sizes.h>
#include <linux/string.h>

#include "codec.h"

/*
 * A suite whose cases each start with a working device. The first word of its name is the phase
 * of tests/kunit/run that it belongs to.
 */
#define DEVICE_SUITE(suite_name, cases)							\
	static struct kunit_suite suite = {						\
		.name = suite_name,							\
		.init = await_device,							\
		.test_cases = cases,							\
	};										\
	kunit_test_suite(suite)

/* data.c */

#define GUARD_BYTES	64
#define POISON		0xa5

/* Memory full of POISON, with GUARD_BYTES more at each end that are checked after the test. */
u8 *blank(struct kunit *test, size_t size);
bool is_blank(const void *memory, size_t size);

/* Writes @noisy bytes that do not compress, and then bytes that do. */
void fill(u8 *memory, size_t size, size_t noisy, u64 seed);
u8 *text(struct kunit *test, size_t size);
u8 *noise(struct kunit *test, size_t size);

/* Not KUNIT_ASSERT_MEMEQ(), which would print megabytes. */
#define ASSERT_SAME(test, a, b, size)	KUNIT_ASSERT_EQ(test, memcmp(a, b, size), 0)

/* The kernel's own zlib. */
struct nvme_csd_memory deflated(struct kunit *test, const void *from, size_t size,
				unsigned int level);
void assert_inflates_to(struct kunit *test, const void *stream, size_t stream_size,
			const void *expected, size_t size);

#define STRIPE(scheme, data, parity) \
	((struct nvme_csd_stripe) { NVME_CSD_##scheme, data, parity })

/* Parity column @row, by the definition of its scheme. */
u8 *parity_by_rule(struct kunit *test, struct nvme_csd_stripe stripe,
		   const struct nvme_csd_memory *columns, unsigned int row);

/* jobs.c */

void note_stats(void);
const char *ending(enum nvme_csd_answer answer);
/* How often a reason was counted since note_stats(). */
u64 fallbacks(enum nvme_csd_fallback reason);

/* The name of the one counter that a call moved, if that agrees with its answer. */
#define ENDING(call)			(note_stats(), ending(call))
#define ASSERT_ENDS(test, name, call)	KUNIT_ASSERT_STREQ(test, ENDING(call), name)
#define ASSERT_OK(test, call)		ASSERT_ENDS(test, "ok", call)

/* Waits until calls succeed. */
int await_device(struct kunit *test);
struct nvme_csd_device *get_csd(struct kunit *test);
struct nvme_csd_target *get_target(struct kunit *test, struct nvme_csd_device *device,
				   struct file *file);
struct nvme_csd_view new_view(struct kunit *test, struct nvme_csd_device *device, size_t size);
struct nvme_csd_view view_of(struct kunit *test, struct nvme_csd_device *device, const void *data,
			     size_t size);
u8 *contents(struct kunit *test, struct nvme_csd_device *device, struct nvme_csd_view view);

static inline struct nvme_csd_view part(struct nvme_csd_view view, size_t offset, size_t size)
{
	return nvme_csd_view(view.buffer, view.offset + offset, size);
}

struct waiter {
	struct completion done;
	enum nvme_csd_answer answer;
};

void start_job(struct waiter *waiter, struct nvme_csd_device *device, struct nvme_csd_step *steps,
	       unsigned int count);
enum nvme_csd_answer finish_job(struct waiter *waiter);
enum nvme_csd_answer run_job(struct nvme_csd_device *device, struct nvme_csd_step *steps,
			     unsigned int count);

/* A job of one step, from its action and other fields. */
#define RUN_STEP(device, ...)	run_job(device, &(struct nvme_csd_step) { __VA_ARGS__ }, 1)

/* rig.c */

/* Runs a shell command in the guest, which must succeed, and gives what it printed. */
const char *shell(struct kunit *test, const char *command);

struct rig_counters {
	u64 host_bytes;
	u64 peer_bytes;
	u64 program_runs;
	u64 resets;
	u64 faults_fired;
};

struct rig_counters rig_counters(struct kunit *test);
/* @kind may include options of its own. @option is --after or --every. */
void arm_fault(struct kunit *test, const char *kind, const char *option, unsigned int runs);
void clear_faults(struct kunit *test);

/* Blank block devices: emulated SSDs, and loop devices, which cannot go peer-to-peer. */
enum disk_kind { SSD, LOOP };
#define DISKS	5

struct file *open_disk(struct kunit *test, enum disk_kind kind, unsigned int n);
/* An empty file. */
struct file *create_file(struct kunit *test, const char *path);
/* These reach the medium, whatever the page cache holds. */
u8 *read_file(struct kunit *test, struct file *file, loff_t position, size_t size);
void write_file(struct kunit *test, struct file *file, loff_t position, const void *data,
		size_t size);

#endif /* CSD_TEST_SUPPORT_H */
