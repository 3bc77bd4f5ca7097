// SPDX-License-Identifier: GPL-2.0
/* Finds the NVMe drives under a file, through md RAID 0 and multipath, and how they reach a CMB. */

#include <linux/cc_platform.h>
#include <linux/dma-mapping.h>
#include <linux/iommu-dma.h>
#include <linux/pci-p2pdma.h>
#include <linux/scatterlist.h>
#include <linux/sysfs.h>

#include "mirrors.h"
#include "shim.h"

/* A reference to the sysfs directory of the md array that holds the file, or NULL. */
struct kernfs_node *csd_array_get(struct file *file)
{
	struct block_device *bdev = csd_file_bdev(file);

	if (!bdev || !strstarts(bdev->bd_disk->disk_name, "md"))
		return NULL;

	/* Deleting a disk frees its directory. */
	guard(mutex)(&bdev->bd_disk->open_mutex);
	return disk_live(bdev->bd_disk) ? sysfs_get(disk_to_dev(bdev->bd_disk)->kobj.sd) : NULL;
}

void csd_array_put(struct kernfs_node *array)
{
	sysfs_put(array);
}

static bool has_entry(struct kernfs_node *parent, const char *directory, const char *name)
{
	struct kernfs_node *inside = sysfs_get_dirent(parent, directory);
	struct kernfs_node *entry = inside ? sysfs_get_dirent(inside, name) : NULL;

	sysfs_put(entry);
	sysfs_put(inside);
	return entry;
}

static void add_boundaries(struct csd_drives *drives, struct block_device *bdev)
{
	struct queue_limits *limits = bdev_limits(bdev);

	drives->boundaries |= (get_start_sect(bdev) | READ_ONCE(limits->max_sectors) |
			       READ_ONCE(limits->chunk_sectors)) << SECTOR_SHIFT;
	drives->is_zoned |= bdev_is_zoned(bdev);
}

static int add_disk_of(struct csd_drives *drives, struct block_device *bdev, bool is_path)
{
	if (drives->count == CSD_MAX_DRIVES)
		return -E2BIG;
	add_boundaries(drives, bdev);
	drives->may_merge |= !blk_queue_nomerges(bdev_get_queue(bdev));
	drives->paths |= (u64)is_path << drives->count;
	drives->diskseq[drives->count++] = bdev->bd_disk->diskseq;
	return 0;
}

static int add_paths(struct csd_drives *drives, struct gendisk *disk)
{
	struct ns_head_mirror *head = disk->private_data;
	struct ns_mirror *path;
	int index, ret = 0;

	/* The head is freed only after its disk is deleted, which waits for all who are inside. */
	if (!percpu_ref_tryget_live(&disk->queue->q_usage_counter)) {
		drives->is_incomplete |= !test_bit(GD_DEAD, &disk->state);
		return 0;
	}
	index = srcu_read_lock(&head->srcu);
	list_for_each_entry_srcu(path, &head->list, siblings, srcu_read_lock_held(&head->srcu))
		ret = ret ?: add_disk_of(drives, path->disk->part0, true);
	srcu_read_unlock(&head->srcu, index);
	percpu_ref_put(&disk->queue->q_usage_counter);
	return ret;
}

static int add_namespace(struct csd_drives *drives, struct block_device *bdev)
{
	struct gendisk *disk = bdev->bd_disk;

	if (!strstarts(disk->disk_name, "nvme"))
		return -ENODEV;
	if (!disk->fops->submit_bio)
		return add_disk_of(drives, bdev, false);
	add_boundaries(drives, bdev);
	return add_paths(drives, disk);
}

static int add_members(struct csd_drives *drives, struct block_device *bdev,
		       struct kernfs_node *array)
{
	struct class_dev_iter iter;
	struct device *device;
	int ret = 0;

	/* Of the levels that offer peer-to-peer DMA, RAID 0 alone has nothing to synchronise. */
	if (!blk_queue_pci_p2pdma(bdev_get_queue(bdev)) || has_entry(array, "md", "sync_action"))
		return -ENODEV;

	add_boundaries(drives, bdev);
	class_dev_iter_init(&iter, disk_to_dev(bdev->bd_disk)->class, NULL, NULL);
	while (!ret && (device = class_dev_iter_next(&iter)))
		if (has_entry(array, "slaves", dev_name(device)))
			ret = add_namespace(drives, dev_to_bdev(device));
	class_dev_iter_exit(&iter);
	return ret;
}

/*
 * Fills @drives, which is zeroed. @array is from csd_array_get(). Fails if anything but NVMe
 * namespaces, alone or in md RAID 0, may hold the file.
 */
int csd_file_drives(struct file *file, struct kernfs_node *array, struct csd_drives *drives)
{
	struct block_device *bdev = csd_file_bdev(file);
	int ret;

	if (!bdev)
		return -ENODEV;
	if (!csd_file_is_block_device(file)) {
		if (csd_file_is_transformed(file))
			return -ENODEV;
		drives->boundaries = i_blocksize(file_inode(file));
	}
	if (array)
		return add_members(drives, bdev, array);

	ret = add_namespace(drives, bdev);
	/* Only md strips REQ_NOMERGE. */
	drives->may_merge = false;
	return ret;
}

/* Gives -ENODEV if @drive cannot do peer-to-peer DMA, and -EHOSTUNREACH if there is no route. */
int csd_drive_distance(const struct csd_namespace *drive, struct pci_dev *provider)
{
	int distance;

	if (!drive->function || !blk_queue_pci_p2pdma(drive->io_queue))
		return -ENODEV;
	distance = pci_p2pdma_distance(provider, &drive->function->dev, false);
	return distance < 0 ? -EHOSTUNREACH : distance;
}

static bool is_physical(struct device *drive, struct pci_dev *provider)
{
	if (dma_need_unmap(drive) || drive->dma_range_map || cc_platform_has(CC_ATTR_MEM_ENCRYPT))
		return false;
	for (int bar = 0; bar < PCI_STD_NUM_BARS; bar++)
		if (pci_bus_address(provider, bar) != pci_resource_start(provider, bar))
			return false;
	return true;
}

/* No function tells a module which kind of address a CMB gets, so this maps a page and looks. */
static bool is_translated(struct device *drive, void *memory)
{
	struct scatterlist page;
	struct sg_table table = { .sgl = &page, .orig_nents = 1 };
	bool is_bus_address;

	/* Elsewhere the IOMMU's entries for a CMB and for host memory differ in their attributes. */
	if (!IS_ENABLED(CONFIG_X86) || !use_dma_iommu(drive))
		return false;
	sg_init_one(&page, memory, PAGE_SIZE);
	if (dma_map_sgtable(drive, &table, DMA_TO_DEVICE, 0))
		return false;
	is_bus_address = sg_dma_is_bus_address(&page);
	dma_unmap_sgtable(drive, &table, DMA_TO_DEVICE, 0);
	return !is_bus_address;
}

/* @memory is a page of the CMB of @provider. A frozen queue gives CSD_MAPPING_UNKNOWN. */
__u32 csd_drive_mapping(const struct csd_namespace *drive, struct pci_dev *provider, void *memory)
{
	__u32 mapping = CSD_MAPPING_DIFFERENT;

	/* A drive may refuse a command that has data both inside and outside its own CMB. */
	if (!drive->function || drive->function == provider)
		return mapping;
	/* Being inside the queue keeps the driver bound, and with it the function's IOMMU domain. */
	if (!percpu_ref_tryget_live(&drive->io_queue->q_usage_counter))
		return CSD_MAPPING_UNKNOWN;
	if (is_physical(&drive->function->dev, provider))
		mapping = CSD_MAPPING_PHYSICAL;
	else if (is_translated(&drive->function->dev, memory))
		mapping = CSD_MAPPING_TRANSLATED;
	percpu_ref_put(&drive->io_queue->q_usage_counter);
	return mapping;
}
