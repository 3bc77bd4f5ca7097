// SPDX-License-Identifier: GPL-2.0
/* Handles that a test owns, jobs that it waits for, and how they ended. */

#include <linux/delay.h>

#include "support.h"

static const char *const reasons[] = {
	[NVME_CSD_FALLBACK_NO_DEVICE] = "no device",
	[NVME_CSD_FALLBACK_UNSUPPORTED] = "unsupported",
	[NVME_CSD_FALLBACK_HOST_MEMORY] = "host memory",
	[NVME_CSD_FALLBACK_BUSY] = "busy",
	[NVME_CSD_FALLBACK_TIMEOUT] = "timeout",
	[NVME_CSD_FALLBACK_RESET] = "reset",
	[NVME_CSD_FALLBACK_DEVICE_ERROR] = "device error",
	[NVME_CSD_FALLBACK_CHECK] = "check",
	[NVME_CSD_FALLBACK_BAD_INPUT] = "bad input",
	[NVME_CSD_FALLBACK_FILE] = "file",
};

static struct nvme_csd_stats noted;

void note_stats(void)
{
	nvme_csd_read_stats(&noted);
}

u64 fallbacks(enum nvme_csd_fallback reason)
{
	struct nvme_csd_stats now;

	nvme_csd_read_stats(&now);
	return now.fallbacks[reason] - noted.fallbacks[reason];
}

const char *ending(enum nvme_csd_answer answer)
{
	const char *name = "an answer that its counter contradicts";
	struct nvme_csd_stats now;
	u64 moves;

	nvme_csd_read_stats(&now);
	moves = now.ok - noted.ok + now.no_room - noted.no_room;
	if (answer == NVME_CSD_OK && now.ok != noted.ok)
		name = "ok";
	if (answer == NVME_CSD_NO_ROOM && now.no_room != noted.no_room)
		name = "no room";
	for (unsigned int n = 0; n < ARRAY_SIZE(reasons); n++) {
		moves += fallbacks(n);
		if (answer == NVME_CSD_UNAVAILABLE && fallbacks(n))
			name = reasons[n];
	}
	return moves == 1 ? name : "not counted exactly once";
}

int await_device(struct kunit *test)
{
	union nvme_csd_digest digest;

	for (int tries = 0; tries < 1200; tries++) {
		if (nvme_csd_checksum(NVME_CSD_SHA256, nvme_csd_linear("ping", 4),
				      &digest) == NVME_CSD_OK)
			return 0;
		msleep(100);
	}
	return -ENODEV;
}

KUNIT_DEFINE_ACTION_WRAPPER(put_device_handle, nvme_csd_put, struct nvme_csd_device *);
KUNIT_DEFINE_ACTION_WRAPPER(put_target, nvme_csd_target_put, struct nvme_csd_target *);
KUNIT_DEFINE_ACTION_WRAPPER(free_buffer, nvme_csd_free, struct nvme_csd_buffer *);

static void *own(struct kunit *test, void *handle, kunit_action_t *release)
{
	KUNIT_ASSERT_NOT_NULL(test, handle);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, release, handle), 0);
	return handle;
}

struct nvme_csd_device *get_csd(struct kunit *test)
{
	return own(test, nvme_csd_get(), put_device_handle);
}

struct nvme_csd_target *get_target(struct kunit *test, struct nvme_csd_device *device,
				   struct file *file)
{
	return own(test, nvme_csd_target_get(device, file), put_target);
}

struct nvme_csd_view new_view(struct kunit *test, struct nvme_csd_device *device, size_t size)
{
	return nvme_csd_view(own(test, nvme_csd_alloc(device, size ?: 1), free_buffer), 0, size);
}

struct nvme_csd_view view_of(struct kunit *test, struct nvme_csd_device *device, const void *data,
			     size_t size)
{
	struct nvme_csd_view view = new_view(test, device, size);

	ASSERT_OK(test, RUN_STEP(device, NVME_CSD_COPY_IN, .to = view,
				 .memory = nvme_csd_linear(data, size)));
	return view;
}

u8 *contents(struct kunit *test, struct nvme_csd_device *device, struct nvme_csd_view view)
{
	u8 *data = blank(test, view.size);

	ASSERT_OK(test, RUN_STEP(device, NVME_CSD_COPY_OUT, .from = view,
				 .memory = nvme_csd_linear(data, view.size)));
	return data;
}

static void wake(void *context, enum nvme_csd_answer answer)
{
	struct waiter *waiter = context;

	waiter->answer = answer;
	complete(&waiter->done);
}

void start_job(struct waiter *waiter, struct nvme_csd_device *device, struct nvme_csd_step *steps,
	       unsigned int count)
{
	init_completion(&waiter->done);
	nvme_csd_submit(device, steps, count, wake, waiter);
}

enum nvme_csd_answer finish_job(struct waiter *waiter)
{
	wait_for_completion(&waiter->done);
	return waiter->answer;
}

enum nvme_csd_answer run_job(struct nvme_csd_device *device, struct nvme_csd_step *steps,
			     unsigned int count)
{
	struct waiter waiter;

	start_job(&waiter, device, steps, count);
	return finish_job(&waiter);
}
