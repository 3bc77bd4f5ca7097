// SPDX-License-Identifier: GPL-2.0
/* Facts about a file, and I/O on it from a worker. */

#include <linux/blk-integrity.h>
#include <linux/blkdev.h>
#include <linux/cgroup.h>
#include <linux/cred.h>
#include <linux/file.h>
#include <linux/fileattr.h>
#include <linux/fs.h>
#include <linux/highmem.h>
#include <linux/ioprio.h>
#include <linux/kthread.h>
#include <linux/magic.h>
#include <linux/memcontrol.h>
#include <linux/pagemap.h>
#include <linux/sched/mm.h>
#include <linux/sched/signal.h>
#include <linux/uio.h>

#include "shim.h"

bool csd_file_is_block_device(struct file *file)
{
	return S_ISBLK(file_inode(file)->i_mode);
}

static bool is_on_zonefs(struct file *file)
{
	return file_inode(file)->i_sb->s_magic == ZONEFS_MAGIC;
}

/* The one block device that holds the file's data, where the filesystem is known to have one. */
struct block_device *csd_file_bdev(struct file *file)
{
	struct super_block *sb = file_inode(file)->i_sb;

	if (csd_file_is_block_device(file))
		return file_bdev(file);
	if (sb->s_magic == EXT4_SUPER_MAGIC || sb->s_magic == XFS_SUPER_MAGIC || is_on_zonefs(file))
		return sb->s_bdev;
	return NULL;
}

/* Whether its blocks are those of zones, which are written in order and only once. */
bool csd_file_is_zoned(struct file *file)
{
	return csd_file_is_block_device(file) ? bdev_is_zoned(file_bdev(file)) : is_on_zonefs(file);
}

int csd_file_check(struct file *file)
{
	struct inode *inode = file_inode(file);

	if (S_ISDIR(inode->i_mode))
		return -EISDIR;
	if (csd_file_is_block_device(file))
		return 0;
	/* SB_I_NOEXEC marks proc, sysfs and their like, whose files act on the task that writes. */
	if (!S_ISREG(inode->i_mode) || (inode->i_sb->s_iflags & SB_I_NOEXEC))
		return -ESPIPE;
	return 0;
}

int csd_file_may(struct file *file, bool write)
{
	struct inode *inode = file_inode(file);

	if (!(file->f_mode & (write ? FMODE_WRITE : FMODE_READ)))
		return -EBADF;
	if (!write)
		return 0;
	if ((file->f_flags & O_APPEND) || IS_APPEND(inode) || IS_IMMUTABLE(inode))
		return -EPERM;
	return 0;
}

__u64 csd_file_size_limit(void)
{
	return rlimit(RLIMIT_FSIZE);
}

/* For a regular file. Its owner can change the answer while it is empty. */
bool csd_file_is_transformed(struct file *file)
{
	struct inode *inode = file_inode(file);
	struct file_kattr attr = {};

	/* A file is a zone, and has no attributes. */
	if (is_on_zonefs(file))
		return false;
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
	struct block_device *drive = csd_file_bdev(file);
	struct csd_file_facts facts = {};
	struct kstat stat;

	if (!drive)
		return facts;

	facts.known_filesystem = true;
	facts.block_size = i_blocksize(file->f_mapping->host);
	facts.checksummed = bdev_get_integrity(drive) || mapping_stable_writes(file->f_mapping);
	facts.p2p_queue = blk_queue_pci_p2pdma(bdev_get_queue(drive));
	if (csd_file_is_block_device(file)) {
		facts.direct_alignment = bdev_logical_block_size(drive);
		return facts;
	}

	/* It always has direct I/O, in its own blocks, and does not say so in statx. */
	if (is_on_zonefs(file)) {
		facts.direct_alignment = facts.block_size;
		return facts;
	}

	facts.transformed = csd_file_is_transformed(file);
	if ((file->f_mode & FMODE_CAN_ODIRECT) &&
	    !vfs_getattr(&file->f_path, &stat, STATX_DIOALIGN, AT_STATX_SYNC_AS_STAT) &&
	    (stat.result_mask & STATX_DIOALIGN))
		facts.direct_alignment = stat.dio_offset_align;
	return facts;
}

/*
 * A second open file to seek in, so that the caller's position stays. NULL if it has no holes to
 * find, or if a storage manager fills them in when they are read.
 */
struct file *csd_file_reopen(struct file *file)
{
	if (csd_file_is_block_device(file) || !(file->f_mode & FMODE_READ) ||
	    FMODE_FSNOTIFY_HSM(file->f_mode))
		return NULL;
	return dentry_open_nonotify(&file->f_path, O_RDONLY | O_LARGEFILE, file->f_cred);
}

__u64 csd_file_size(struct file *file)
{
	return i_size_read(file->f_mapping->host);
}

void csd_owner_get(struct csd_owner *owner)
{
	*owner = (struct csd_owner) {
		.cred = get_current_cred(),
		.memory_group = get_mem_cgroup_from_mm(current->mm),
		/* Not the class "none", which the block layer replaces, hint and all. */
		.ioprio = IOPRIO_PRIO_VALUE(IOPRIO_CLASS_BE, IOPRIO_NORM),
#ifdef CONFIG_BLK_CGROUP
		.io_group = task_get_css(current, io_cgrp_id),
#endif
	};
}

void csd_owner_take_ioprio(struct csd_owner *owner)
{
	owner->ioprio = get_current_ioprio();
}

void csd_owner_put(const struct csd_owner *owner)
{
#ifdef CONFIG_BLK_CGROUP
	css_put(owner->io_group);
#endif
	mem_cgroup_put(owner->memory_group);
	put_cred(owner->cred);
}

static void associate_io_group(struct cgroup_subsys_state *group)
{
	if (IS_ENABLED(CONFIG_BLK_CGROUP))
		kthread_associate_blkcg(group);
}

/*
 * Synchronous I/O, as @owner: a worker would pass every quota and keep set-user-ID bits. The file's
 * own O_DIRECT and O_APPEND are ignored, because they can change at any moment.
 */
__s64 csd_file_io(struct file *file, const struct csd_owner *owner, bool write,
		  __u32 kind, __u64 position, void *data, __u32 length)
{
	struct kvec kvec = { .iov_base = data, .iov_len = length };
	bool is_aliased = kind != CSD_IO_CACHED && is_vmalloc_addr(data);
	struct mem_cgroup *memory_group;
	const struct cred *cred;
	struct bio_vec bvec;
	struct iov_iter iter;
	struct kiocb kiocb;
	ssize_t ret;

	init_sync_kiocb(&kiocb, file);
	kiocb.ki_pos = position;
	kiocb.ki_ioprio = owner->ioprio;
	kiocb.ki_flags &= IOCB_DSYNC | IOCB_SYNC;
	if (kind != CSD_IO_CACHED)
		kiocb.ki_flags |= IOCB_DIRECT;

	/*
	 * The block layer maps a whole request as it does its first page, so the CMB must not merge
	 * with a neighbour's I/O from host memory. It sees to that for a kvec, but then sends a
	 * command for every 256 pages. A bvec is kept apart only by a hint in its priority, which a
	 * cgroup can override. So it is for where both kinds of page are mapped alike.
	 */
	if (kind == CSD_IO_DIRECT_WHOLE) {
		bvec_set_virt(&bvec, data, length);
		iov_iter_bvec(&iter, write ? ITER_SOURCE : ITER_DEST, &bvec, 1, length);
		kiocb.ki_ioprio |= IOPRIO_HINT_MASK << IOPRIO_HINT_SHIFT;
	} else {
		iov_iter_kvec(&iter, write ? ITER_SOURCE : ITER_DEST, &kvec, 1, length);
	}

	if (is_aliased)
		flush_kernel_vmap_range(data, length);
	cred = override_creds(owner->cred);
	memory_group = set_active_memcg(owner->memory_group);
	associate_io_group(owner->io_group);
	if (write)
		ret = vfs_iocb_iter_write(file, &kiocb, &iter);
	else
		ret = vfs_iocb_iter_read(file, &kiocb, &iter);
	associate_io_group(NULL);
	set_active_memcg(memory_group);
	revert_creds(cred);
	if (is_aliased && !write && ret > 0)
		invalidate_kernel_vmap_range(data, ret);
	return ret;
}

/* A direct read for the driver's own eyes, which works on a file that is open only for writing. */
__s64 csd_file_read_back(struct file *file, const struct csd_owner *owner, __u64 position,
			 void *data, __u32 length)
{
	struct file *reader;
	__s64 ret;

	if (file->f_mode & FMODE_READ)
		reader = get_file(file);
	else
		reader = dentry_open_nonotify(&file->f_path, O_RDONLY | O_LARGEFILE, file->f_cred);
	if (IS_ERR(reader))
		return PTR_ERR(reader);
	ret = csd_file_io(reader, owner, false, CSD_IO_DIRECT_PAGES, position, data, length);
	fput(reader);
	return ret;
}

/* Sends cached writes to the drive, and gives their error. @length is not 0. */
int csd_file_write_back(struct file *file, __u64 position, __u64 length)
{
	return filemap_write_and_wait_range(file->f_mapping, position, position + length - 1);
}
