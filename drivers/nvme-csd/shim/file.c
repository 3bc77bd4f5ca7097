// SPDX-License-Identifier: GPL-2.0
/* Facts about a file, and I/O on it from a worker. */

#include <linux/blk-integrity.h>
#include <linux/blkdev.h>
#include <linux/cred.h>
#include <linux/fileattr.h>
#include <linux/fs.h>
#include <linux/ioprio.h>
#include <linux/magic.h>
#include <linux/pagemap.h>
#include <linux/pci-p2pdma.h>
#include <linux/sched/signal.h>
#include <linux/uio.h>

#include "shim.h"

static bool is_block_device(struct file *file)
{
	return S_ISBLK(file_inode(file)->i_mode);
}

/* The one block device that holds the file's data, where the filesystem is known to have one. */
static struct block_device *drive_of(struct file *file)
{
	struct super_block *sb = file_inode(file)->i_sb;

	if (is_block_device(file))
		return file_bdev(file);
	if (sb->s_magic == EXT4_SUPER_MAGIC || sb->s_magic == XFS_SUPER_MAGIC)
		return sb->s_bdev;
	return NULL;
}

int csd_file_check(struct file *file)
{
	struct inode *inode = file_inode(file);

	if (S_ISDIR(inode->i_mode))
		return -EISDIR;
	if (is_block_device(file))
		return 0;
	/* SB_I_NOEXEC marks proc, sysfs and their like, whose files act on the task that writes. */
	if (!S_ISREG(inode->i_mode) || (inode->i_sb->s_iflags & SB_I_NOEXEC))
		return -ESPIPE;
	return 0;
}

/* Whether the current task may read, or write up to @end. A worker has no limits of its own. */
int csd_file_may(struct file *file, bool write, __u64 end)
{
	struct inode *inode = file_inode(file);

	if (!(file->f_mode & (write ? FMODE_WRITE : FMODE_READ)))
		return -EBADF;
	if (!write)
		return 0;
	if ((file->f_flags & O_APPEND) || IS_APPEND(inode) || IS_IMMUTABLE(inode))
		return -EPERM;
	if (!is_block_device(file) && end > rlimit(RLIMIT_FSIZE))
		return -EFBIG;
	return 0;
}

static bool is_transformed(struct file *file)
{
	struct inode *inode = file_inode(file);
	struct file_kattr attr = {};

	if (IS_DAX(inode) || IS_ENCRYPTED(inode) || IS_VERITY(inode) ||
	    vfs_fileattr_get(file_dentry(file), &attr))
		return true;
	/* ext4 fills the holes of a file without extents through the page cache. */
	if (inode->i_sb->s_magic == EXT4_SUPER_MAGIC)
		return !(attr.flags & FS_EXTENT_FL);
	return attr.fsx_xflags & FS_XFLAG_REALTIME;
}

struct csd_file_facts csd_file_facts(struct file *file)
{
	struct block_device *drive = drive_of(file);
	struct csd_file_facts facts = {};
	struct kstat stat;

	if (!drive)
		return facts;

	facts.known_filesystem = true;
	facts.block_size = i_blocksize(file->f_mapping->host);
	facts.checksummed = bdev_get_integrity(drive) || mapping_stable_writes(file->f_mapping);
	facts.p2p_queue = blk_queue_pci_p2pdma(bdev_get_queue(drive));
	if (is_block_device(file)) {
		facts.direct_alignment = bdev_logical_block_size(drive);
		return facts;
	}

	facts.transformed = is_transformed(file);
	if ((file->f_mode & FMODE_CAN_ODIRECT) &&
	    !vfs_getattr(&file->f_path, &stat, STATX_DIOALIGN, AT_STATX_SYNC_AS_STAT) &&
	    (stat.result_mask & STATX_DIOALIGN))
		facts.direct_alignment = stat.dio_offset_align;
	return facts;
}

/* Gives -ENODEV if no PCI function holds the file, and -EHOSTUNREACH if there is no route to it. */
int csd_file_distance(struct file *file, struct pci_dev *provider)
{
	struct block_device *drive = drive_of(file);
	struct device *device;
	int distance = -ENODEV;

	if (!drive)
		return distance;

	/* A deleted disk's parent pointer dangles. */
	guard(mutex)(&drive->bd_disk->open_mutex);
	if (!disk_live(drive->bd_disk))
		return distance;

	for (device = disk_to_dev(drive->bd_disk); device; device = device->parent) {
		if (dev_is_pci(device)) {
			distance = pci_p2pdma_distance(provider, device, false);
			return distance < 0 ? -EHOSTUNREACH : distance;
		}
	}
	return distance;
}

/* A second open file to seek in, so that the caller's position stays. NULL if it has no holes. */
struct file *csd_file_reopen(struct file *file)
{
	if (is_block_device(file) || !(file->f_mode & FMODE_READ))
		return NULL;
	return dentry_open_nonotify(&file->f_path, O_RDONLY | O_LARGEFILE, file->f_cred);
}

__u64 csd_file_size(struct file *file)
{
	return i_size_read(file->f_mapping->host);
}

/*
 * Synchronous I/O. With a @provider of -1 it goes through the page cache. Otherwise @data lies in
 * the CMB of the controller with that number, and the I/O is direct. The file's own O_DIRECT and
 * O_APPEND are ignored, because its owner can change them at any moment.
 */
__s64 csd_file_io(struct file *file, const struct cred *cred, bool write, __u64 position,
		  void *data, __u32 length, __s32 provider)
{
	struct kvec kvec = { .iov_base = data, .iov_len = length };
	unsigned int direction = write ? ITER_SOURCE : ITER_DEST;
	struct iov_iter iter;
	struct bio_vec bvec;
	struct kiocb kiocb;
	ssize_t ret;

	init_sync_kiocb(&kiocb, file);
	kiocb.ki_pos = position;
	kiocb.ki_flags &= IOCB_DSYNC | IOCB_SYNC;

	if (provider < 0) {
		iov_iter_kvec(&iter, direction, &kvec, 1, length);
	} else {
		/*
		 * The block layer would merge this I/O with a neighbour in other memory, and then map
		 * both as it maps the first. It merges only equal priorities, so each CMB gets a
		 * priority hint of its own, from a range that means nothing to any driver.
		 */
		int hint = IOPRIO_NR_HINTS / 2 + provider % (IOPRIO_NR_HINTS / 2);

		kiocb.ki_ioprio = IOPRIO_PRIO_VALUE_HINT(IOPRIO_CLASS_BE, IOPRIO_NORM, hint);
		kiocb.ki_flags |= IOCB_DIRECT;
		bvec_set_virt(&bvec, data, length);
		iov_iter_bvec(&iter, direction, &bvec, 1, length);
	}

	/* A worker's own credentials would pass every quota and keep set-user-ID bits. */
	cred = override_creds(cred);
	if (write)
		ret = vfs_iocb_iter_write(file, &kiocb, &iter);
	else
		ret = vfs_iocb_iter_read(file, &kiocb, &iter);
	revert_creds(cred);
	return ret;
}
