// SPDX-License-Identifier: GPL-2.0
/*
 * The kernel's half of the benchmark of the kernel API.
 *
 * Write "compress|write|read device|software SIZE THREADS RECORDS" to the parameter "run", and read
 * back the nanoseconds that all the records took. A read needs the same write before it.
 */

#include <linux/blkdev.h>
#include <linux/file.h>
#include <linux/kthread.h>
#include <linux/module.h>
#include <linux/vmalloc.h>

#include "codec.h"
#include "raidz.h"

#define LEVEL		6
#define MAX_THREADS	64
#define MAX_RECORDS	8192

static char *input;
module_param(input, charp, 0400);
MODULE_PARM_DESC(input, "A file to cut the records from");

static char *disks[RAIDZ_MAX_DISKS];
static unsigned int width;
module_param_array(disks, charp, &width, 0400);
MODULE_PARM_DESC(disks, "Block devices, which are overwritten");

struct thread {
	struct run *run;
	void *output, *zlib;
	struct completion io_done, finished;
	int error;
};

struct run {
	void (*work)(struct thread *thread, unsigned int record);
	bool software;
	size_t size;
	unsigned int records, threads;

	u8 *data;
	struct raidz_config config;
	struct raidz_pool *pool;
	atomic_t next;
	struct thread thread[MAX_THREADS];
};

static struct raidz_block blocks[MAX_RECORDS];
static unsigned long long elapsed_ns;

static void compress(struct thread *thread, unsigned int record)
{
	const struct run *run = thread->run;
	struct nvme_csd_memory from = nvme_csd_linear(run->data + record * run->size, run->size);
	struct nvme_csd_memory to = nvme_csd_linear(thread->output, run->size - run->size / 8);
	size_t size;

	if (run->software)
		raidz_deflate(thread->zlib, to.address, to.size, from.address, from.size, LEVEL);
	else if (nvme_csd_compress(to, from, LEVEL, &size) == NVME_CSD_UNAVAILABLE)
		thread->error = -ENODEV;
}

static void wake(void *context, int error)
{
	struct thread *thread = context;

	thread->error = error;
	complete(&thread->io_done);
}

static void write(struct thread *thread, unsigned int record)
{
	const struct run *run = thread->run;

	blocks[record] = (struct raidz_block) {
		.position = record * raidz_footprint(run->pool, run->size),
		.size = run->size,
		.algorithm = NVME_CSD_FLETCHER4_LE,
	};
	raidz_write(run->pool, &blocks[record], run->data + record * run->size, wake, thread);
	wait_for_completion(&thread->io_done);
}

static void read(struct thread *thread, unsigned int record)
{
	raidz_read(thread->run->pool, &blocks[record], thread->output, wake, thread);
	wait_for_completion(&thread->io_done);
}

static int take_records(void *context)
{
	struct thread *thread = context;
	struct run *run = thread->run;
	unsigned int record;

	while (!thread->error && (record = atomic_fetch_inc(&run->next)) < run->records)
		run->work(thread, record);
	kthread_complete_and_exit(&thread->finished, 0);
}

static int parse(struct run *run, const char *request)
{
	char work[9], path[9];

	if (sscanf(request, "%8s %8s %zu %u %u", work, path, &run->size, &run->threads,
		   &run->records) != 5)
		return -EINVAL;
	run->work = !strcmp(work, "compress") ? compress :
		    !strcmp(work, "write") ? write :
		    !strcmp(work, "read") ? read : NULL;
	run->software = !strcmp(path, "software");
	return run->work && run->size <= NVME_CSD_MAX_BYTES && run->threads <= MAX_THREADS &&
	       run->records <= MAX_RECORDS ? 0 : -EINVAL;
}

static int read_input(struct run *run)
{
	struct file *file __free(fput) = filp_open(input ?: "", O_RDONLY | O_LARGEFILE, 0);
	size_t size = run->records * run->size;
	loff_t start = 0;

	if (IS_ERR(file))
		return PTR_ERR(file);
	run->data = vmalloc(size);
	if (!run->data)
		return -ENOMEM;
	return kernel_read(file, run->data, size, &start) == size ? 0 : -EIO;
}

static int open_pool(struct run *run)
{
	struct raidz_pool *pool;

	run->config.width = width;
	run->config.max_record = run->size;
	run->config.level = LEVEL;
	run->config.software_only = run->software;
	for (unsigned int n = 0; n < width; n++) {
		struct file *disk = bdev_file_open_by_path(disks[n], BLK_OPEN_READ | BLK_OPEN_WRITE,
							   run, NULL);

		if (IS_ERR(disk))
			return PTR_ERR(disk);
		run->config.disks[n] = disk;
	}
	pool = raidz_open(&run->config);
	if (IS_ERR(pool))
		return PTR_ERR(pool);
	run->pool = pool;
	return 0;
}

static int prepare_threads(struct run *run)
{
	for (struct thread *thread = run->thread; thread < run->thread + run->threads; thread++) {
		thread->run = run;
		thread->output = vmalloc(run->size);
		thread->zlib = vmalloc(raidz_zlib_size());
		init_completion(&thread->io_done);
		init_completion(&thread->finished);
		if (!thread->output || !thread->zlib)
			return -ENOMEM;
	}
	return 0;
}

static int measure(struct run *run)
{
	u64 start = ktime_get_ns();
	int error = 0;

	for (unsigned int n = 0; n < run->threads; n++) {
		if (IS_ERR(kthread_run(take_records, &run->thread[n], "csd-bench/%u", n))) {
			error = -EAGAIN;
			complete(&run->thread[n].finished);
		}
	}
	for (unsigned int n = 0; n < run->threads; n++) {
		wait_for_completion(&run->thread[n].finished);
		error = error ?: run->thread[n].error;
	}
	elapsed_ns = ktime_get_ns() - start;

	/* A figure for the device must owe nothing to software. */
	return error ?: !run->software && raidz_stats(run->pool).in_software ? -ENODEV : 0;
}

static void free_run(struct run *run)
{
	for (unsigned int n = 0; n < MAX_THREADS; n++) {
		vfree(run->thread[n].output);
		vfree(run->thread[n].zlib);
	}
	if (run->pool)
		raidz_close(run->pool);
	for (unsigned int n = 0; n < width && run->config.disks[n]; n++)
		bdev_fput(run->config.disks[n]);
	vfree(run->data);
	kfree(run);
}

static int set_run(const char *request, const struct kernel_param *parameter)
{
	struct run *run = kzalloc_obj(*run);
	int error;

	if (!run)
		return -ENOMEM;
	error = parse(run, request) ?: read_input(run) ?: open_pool(run) ?: prepare_threads(run) ?:
		measure(run);
	free_run(run);
	return error;
}

module_param_call(run, set_run, param_get_ullong, &elapsed_ns, 0600);

MODULE_DESCRIPTION("Benchmark of the kernel API of nvme_csd");
MODULE_LICENSE("GPL");
MODULE_IMPORT_NS("NVME_CSD");
MODULE_IMPORT_NS("RAIDZ_SAMPLE");
