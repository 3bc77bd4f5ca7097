// SPDX-License-Identifier: GPL-2.0
/* What the block layer does around direct I/O, for data that a device moves by itself. */

#include <linux/blkdev.h>
#include <linux/cred.h>
#include <linux/fs.h>
#include <linux/fsnotify.h>
#include <linux/nvme_ioctl.h>
#include <linux/pagemap.h>
#include <linux/sysfs.h>

#include "shim.h"

/* Tries at dropping cached pages that a neighbouring write keeps dirtying. */
#define INVALIDATE_TRIES 8

static bool is_of_class(struct device *device, const char *name)
{
	return device && device->class && !strcmp(device->class->name, name);
}

/* Whether the disk's NSID means the same namespace to /dev/nvme@controller. */
static bool is_shared_with(struct gendisk *disk, __u32 controller)
{
	struct kernfs_node *link;
	struct device *parent;
	char name[16];

	/* A deleted disk's parent pointer dangles. */
	guard(mutex)(&disk->open_mutex);
	if (!disk_live(disk))
		return false;

	snprintf(name, sizeof(name), "nvme%u", controller);
	parent = disk_to_dev(disk)->parent;
	if (is_of_class(parent, "nvme"))
		return !strcmp(dev_name(parent), name);
	if (!is_of_class(parent, "nvme-subsystem"))
		return false;

	/* A multipath head's NSID is unique in its subsystem, which links to each controller. */
	link = sysfs_get_dirent(parent->kobj.sd, name);
	sysfs_put(link);
	return link;
}

/* Gives false unless @file is a namespace in the subsystem of that controller, or part of one. */
bool csd_blocks_find(struct file *file, __u32 controller, struct csd_blocks *blocks)
{
	struct block_device *bdev;
	struct gendisk *disk;
	int nsid;

	if (!csd_file_is_block_device(file))
		return false;
	bdev = file_bdev(file);
	disk = bdev->bd_disk;
	if (bdev_is_zoned(bdev) || !is_shared_with(disk, controller))
		return false;

	nsid = disk->fops->ioctl(disk->part0, BLK_OPEN_READ, NVME_IOCTL_ID, 0);
	*blocks = (struct csd_blocks) {
		.start = (u64)get_start_sect(bdev) << SECTOR_SHIFT,
		.nsid = nsid,
		.block_size = bdev_logical_block_size(bdev),
		.cache_block_size = i_blocksize(file->f_mapping->host),
	};
	return !IS_ERR_VALUE((long)nsid) && IS_ALIGNED(blocks->start, blocks->block_size);
}

static struct kiocb kiocb_at(struct file *file, __u64 position)
{
	struct kiocb kiocb;

	init_sync_kiocb(&kiocb, file);
	kiocb.ki_pos = position;
	kiocb.ki_flags &= IOCB_DSYNC | IOCB_SYNC;
	return kiocb;
}

/*
 * Makes the checks of a read or write, and gets the page cache out of its way. Gives how many of
 * @length bytes, which is not 0, lie inside the device or partition. Gives -ESTALE if @blocks is
 * no longer true, and -EBUSY if cached pages are in use.
 */
__s64 csd_blocks_begin(struct file *file, const struct csd_owner *owner,
		       const struct csd_blocks *blocks, bool write, __u64 position, __u32 length)
{
	struct block_device *bdev = file_bdev(file);
	u64 size = round_down((u64)bdev_nr_bytes(bdev), blocks->block_size);
	struct kiocb kiocb = kiocb_at(file, position);
	const struct cred *cred;
	int ret;

	if (!disk_live(bdev->bd_disk) || bdev_logical_block_size(bdev) != blocks->block_size)
		return -ESTALE;
	if (write && bdev_read_only(bdev))
		return -EPERM;
	if (write && IS_SWAPFILE(file->f_mapping->host))
		return -ETXTBSY;
	if (position >= size)
		return write ? -ENOSPC : 0;
	length = min_t(u64, length, size - position);

	cred = override_creds(owner->cred);
	ret = rw_verify_area(write ? WRITE : READ, file, &kiocb.ki_pos, length);
	revert_creds(cred);
	if (ret)
		return ret;

	ret = write ? kiocb_invalidate_pages(&kiocb, length) : kiocb_write_and_wait(&kiocb, length);
	if (ret)
		return ret;
	return length;
}

/* After a write: drops what was read meanwhile and, if it succeeded, honours O_SYNC. */
int csd_blocks_written(struct file *file, __u64 position, __u32 length, bool succeeded)
{
	struct kiocb kiocb = kiocb_at(file, position);
	ssize_t ret = -EBUSY;

	for (int tries = 0; ret == -EBUSY && tries < INVALIDATE_TRIES; tries++)
		ret = kiocb_invalidate_pages(&kiocb, length);
	/* A writeback error anywhere in the device ends that call before it has dropped anything. */
	if (ret)
		invalidate_inode_pages2_range(file->f_mapping, position >> PAGE_SHIFT,
					      (position + length - 1) >> PAGE_SHIFT);
	if (ret || !succeeded)
		return ret;

	fsnotify_modify(file);
	kiocb.ki_pos += length;
	ret = generic_write_sync(&kiocb, length);
	return ret < 0 ? ret : 0;
}
