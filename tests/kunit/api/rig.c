// SPDX-License-Identifier: GPL-2.0
/* The guest around the tests: its programs, the emulator behind rigctl, and its disks. */

#include <linux/blkdev.h>
#include <linux/file.h>
#include <linux/fs_struct.h>
#include <linux/pagemap.h>
#include <linux/shmem_fs.h>
#include <linux/umh.h>

#include "support.h"

#define RIGCTL	"/usr/local/bin/rigctl"

KUNIT_DEFINE_ACTION_WRAPPER(close_file, __fput_sync, struct file *);

static struct file *own_file(struct kunit *test, struct file *file)
{
	KUNIT_ASSERT_NOT_ERR_OR_NULL(test, file);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, close_file, file), 0);
	return file;
}

/* A helper starts with no descriptors, so these become its three standard streams. */
static int redirect(struct subprocess_info *helper, struct cred *cred)
{
	for (int n = 0; n < 3; n++) {
		int fd = get_unused_fd_flags(0);

		if (fd < 0)
			return fd;
		fd_install(fd, get_file(helper->data));
	}
	return 0;
}

static const char *run(struct kunit *test, const char *const *argv)
{
	static char *environment[] = { "PATH=/usr/local/bin:/usr/sbin:/usr/bin", NULL };
	struct file *output = own_file(test, shmem_file_setup("output", 0, EMPTY_VMA_FLAGS));
	char *printed = kunit_kzalloc(test, SZ_4K, GFP_KERNEL);
	struct subprocess_info *helper;
	loff_t start = 0;
	int status;

	KUNIT_ASSERT_NOT_NULL(test, printed);
	helper = call_usermodehelper_setup(argv[0], (char **)argv, environment, GFP_KERNEL,
					   redirect,
					   NULL, output);
	KUNIT_ASSERT_NOT_NULL(test, helper);
	status = call_usermodehelper_exec(helper, UMH_WAIT_PROC);
	KUNIT_ASSERT_GE(test, kernel_read(output, printed, SZ_4K - 1, &start), 0);
	KUNIT_ASSERT_EQ_MSG(test, status, 0, "%s %s: %s", argv[0], argv[1], printed);
	return printed;
}

#define RUN(test, ...)	run(test, (const char *[]) { __VA_ARGS__, NULL })

const char *shell(struct kunit *test, const char *command)
{
	return RUN(test, "/bin/sh", "-c", command);
}

static u64 member(struct kunit *test, const char *json, const char *name)
{
	const char *found = strstr(json, name);
	u64 value;

	KUNIT_ASSERT_NOT_NULL_MSG(test, found, "%s is not in %s", name, json);
	KUNIT_ASSERT_EQ(test, sscanf(found + strlen(name), "\":%llu", &value), 1);
	return value;
}

struct rig_counters rig_counters(struct kunit *test)
{
	const char *json = RUN(test, RIGCTL, "counters");

	return (struct rig_counters) {
		.host_bytes = member(test, json, "host_bytes"),
		.peer_bytes = member(test, json, "peer_bytes"),
		.program_runs = member(test, json, "program_runs"),
		.resets = member(test, json, "resets"),
		.faults_fired = member(test, json, "faults_fired"),
	};
}

/* It runs while a test is taken down, so it cannot assert. */
static void disarm(void *context)
{
	struct kunit *test = context;
	char *argv[] = { RIGCTL, "fault", "clear", NULL }, *environment[] = { NULL };

	KUNIT_EXPECT_EQ(test, call_usermodehelper(RIGCTL, argv, environment, UMH_WAIT_PROC), 0);
}

void arm_fault(struct kunit *test, const char *kind, const char *option, unsigned int runs)
{
	char command[128];

	kunit_remove_action(test, disarm, test);
	KUNIT_ASSERT_EQ(test, kunit_add_action(test, disarm, test), 0);
	snprintf(command, sizeof(command), RIGCTL " fault %s %s %u", kind, option, runs);
	shell(test, command);
}

void clear_faults(struct kunit *test)
{
	kunit_release_action(test, disarm, test);
}

struct file *open_disk(struct kunit *test, enum disk_kind kind, unsigned int n)
{
	struct file *file = NULL;
	char path[32];

	snprintf(path, sizeof(path), "/dev/disk/%s%u", kind == SSD ? "raw" : "loop", n);
	scoped_with_init_fs()
		file = bdev_file_open_by_path(path, BLK_OPEN_READ | BLK_OPEN_WRITE, NULL, NULL);
	return own_file(test, file);
}

struct file *create_file(struct kunit *test, const char *path)
{
	struct file *file = NULL;

	scoped_with_init_fs()
		file = filp_open(path, O_RDWR | O_CREAT | O_TRUNC | O_LARGEFILE, 0600);
	return own_file(test, file);
}

static void drop_cache(struct kunit *test, struct file *file)
{
	KUNIT_ASSERT_EQ(test, filemap_write_and_wait(file->f_mapping), 0);
	invalidate_mapping_pages(file->f_mapping, 0, -1);
}

u8 *read_file(struct kunit *test, struct file *file, loff_t position, size_t size)
{
	u8 *data = blank(test, size);

	drop_cache(test, file);
	KUNIT_ASSERT_EQ(test, kernel_read(file, data, size, &position), size);
	drop_cache(test, file);
	return data;
}

void write_file(struct kunit *test, struct file *file, loff_t position, const void *data,
		size_t size)
{
	KUNIT_ASSERT_EQ(test, kernel_write(file, data, size, &position), size);
	drop_cache(test, file);
}
