// SPDX-License-Identifier: GPL-2.0
/* Finds the inbox driver's namespaces and sends commands through its queues. */

#include <linux/nvme_ioctl.h>
#include <linux/pci.h>

#include "mirrors.h"
#include "shim.h"

/* block_class is not exported, but every disk points to it, even one that is never added. */
const struct class *csd_block_class(void)
{
	struct gendisk *disk = blk_alloc_disk(NULL, NUMA_NO_NODE);
	const struct class *class;

	if (IS_ERR(disk))
		return ERR_CAST(disk);
	class = disk_to_dev(disk)->class;
	put_disk(disk);
	return class;
}

/*
 * For the block class's add_dev only, during which the controller cannot go away. Gives -ENODEV
 * unless @device is an NVMe namespace as one controller has it.
 */
int csd_namespace_get(struct device *device, struct csd_namespace *ns)
{
	struct device *parent = device->parent;
	struct ctrl_mirror *ctrl;
	struct gendisk *disk;
	int nsid;

	/* A partition's parent is a disk, and a multipath head's is a subsystem. */
	if (!parent || !parent->class || strcmp(parent->class->name, "nvme"))
		return -ENODEV;
	disk = dev_to_disk(device);

	ctrl = dev_get_drvdata(parent);
	if (&ctrl->ctrl_device != parent || ctrl->admin_q->queuedata ||
	    ctrl->admin_q->tag_set->driver_data != ctrl)
		return -EPROTO;

	nsid = disk->fops->ioctl(disk->part0, BLK_OPEN_READ, NVME_IOCTL_ID, 0);
	if (!blk_get_queue(ctrl->admin_q))
		return -ENODEV;

	*ns = (struct csd_namespace) {
		.device = get_device(device),
		.io_queue = disk->queue,
		.admin_queue = ctrl->admin_q,
		.diskseq = disk->diskseq,
		.nsid = nsid,
		.controller = ctrl->instance,
		.is_unused = (disk->flags & GENHD_FL_HIDDEN) && !get_capacity(disk),
	};
	/* A Fibre Channel or RDMA adapter is a PCI function too, but not the controller. */
	if (dev_is_pci(ctrl->dev) && to_pci_dev(ctrl->dev)->class == PCI_CLASS_STORAGE_EXPRESS)
		ns->function = pci_dev_get(to_pci_dev(ctrl->dev));
	return 0;
}

void csd_namespace_put(const struct csd_namespace *ns)
{
	pci_dev_put(ns->function);
	blk_put_queue(ns->admin_queue);
	put_device(ns->device);
}

struct csd_limits csd_queue_limits(struct request_queue *queue)
{
	u64 bytes = min_t(u64, queue_max_hw_sectors(queue), SZ_1G >> SECTOR_SHIFT) << SECTOR_SHIFT;
	/* A command's data is one bio. A fabric's queue takes more segments than that holds. */
	u64 pages = min_t(u64, queue_max_segments(queue), BIO_MAX_VECS);

	return (struct csd_limits) {
		.contiguous_bytes = bytes,
		.scattered_bytes = min(bytes, pages * PAGE_SIZE),
	};
}

/* Whether the inbox driver is resetting the controller, or trying to connect to it again. */
bool csd_is_recovering(struct request_queue *queue)
{
	/* The request is never sent. Holding one keeps the controller from being freed. */
	struct request *request = blk_mq_alloc_request(queue, REQ_OP_DRV_IN, 0);
	struct ctrl_mirror *ctrl;
	int state;

	if (IS_ERR(request))
		return false;
	ctrl = queue->tag_set->driver_data;
	state = READ_ONCE(ctrl->state);
	blk_mq_free_request(request);
	return state == MIRROR_RESETTING || state == MIRROR_CONNECTING;
}

/* A character device has one reference of its own once it is added, and one for each open file. */
static bool is_open(const struct cdev *cdev)
{
	return kref_read(&cdev->kobj.kref) > 1;
}

/*
 * Gives 1 if a process has the namespace's /dev/ngXnY open, and otherwise 0 or an error. That
 * device is the head's under native multipath. Without it, each path has its own.
 */
int csd_generic_is_open(struct request_queue *queue)
{
	/* The request is never sent. Holding one keeps the namespace and its head from being freed. */
	struct request *request = blk_mq_alloc_request(queue, REQ_OP_DRV_IN, 0);
	struct ns_head_mirror *head;
	struct ns_mirror *path;
	bool open;
	int index;

	if (IS_ERR(request))
		return PTR_ERR(request);
	path = queue->queuedata;
	head = path->head;
	open = is_open(&head->cdev);
	index = srcu_read_lock(&head->srcu);
	list_for_each_entry_srcu(path, &head->list, siblings, srcu_read_lock_held(&head->srcu))
		open |= is_open(&path->cdev);
	srcu_read_unlock(&head->srcu, index);
	blk_mq_free_request(request);
	return open;
}

static struct device_attribute *reset_count_attribute(void)
{
	for (struct attribute **attr = nvme_dev_diag_attrs_group.attrs; *attr; attr++)
		if (!strcmp((*attr)->name, "reset_count"))
			return container_of(*attr, struct device_attribute, attr);
	return NULL;
}

/* Reads the controller's diag/reset_count, which counts a reset before it begins. */
int csd_reset_count(struct request_queue *queue, __u64 *count)
{
	struct device_attribute *attr = reset_count_attribute();
	struct ctrl_mirror *ctrl;
	struct request *request;
	char *text;
	int ret;

	if (!attr)
		return -EPROTO;
	text = (char *)__get_free_page(GFP_NOIO);
	if (!text)
		return -ENOMEM;

	/* The request is never sent. Holding one keeps the controller from being freed. */
	request = blk_mq_alloc_request(queue, REQ_OP_DRV_IN, 0);
	ret = PTR_ERR_OR_ZERO(request);
	if (!ret) {
		ctrl = queue->tag_set->driver_data;
		attr->show(&ctrl->ctrl_device, attr, text);
		blk_mq_free_request(request);
		ret = kstrtou64(text, 10, count);
	}
	free_page((unsigned long)text);
	return ret;
}

/* The same for a controller that the caller holds, but -EAGAIN unless it is live. It never waits. */
int csd_live_reset_count(struct device *controller, __u64 *count)
{
	struct device_attribute *attr = reset_count_attribute();
	struct ctrl_mirror *ctrl = dev_get_drvdata(controller);
	bool live;
	char *text;
	int ret;

	if (!attr || &ctrl->ctrl_device != controller)
		return -EPROTO;
	text = (char *)__get_free_page(GFP_NOIO);
	if (!text)
		return -ENOMEM;

	/* The count and the state change together under this lock. */
	scoped_guard(spinlock_irqsave, &ctrl->lock) {
		live = ctrl->state == MIRROR_LIVE;
		attr->show(controller, attr, text);
	}
	ret = live ? kstrtou64(text, 10, count) : -EAGAIN;
	free_page((unsigned long)text);
	return ret;
}

/* The same for the controller of a namespace. Gives -ENODEV once that takes no more I/O. */
int csd_namespace_live_reset_count(const struct csd_namespace *ns, __u64 *count)
{
	struct request_queue *queue = ns->io_queue;
	struct ctrl_mirror *ctrl;
	int ret = -ENODEV;

	/* Being inside the queue keeps the controller from being freed. */
	if (!percpu_ref_tryget_live(&queue->q_usage_counter))
		return test_bit(GD_DEAD, &dev_to_disk(ns->device)->state) ? -ENODEV : -EAGAIN;
	ctrl = queue->tag_set->driver_data;
	if (READ_ONCE(ctrl->state) <= MIRROR_DELETING)
		ret = csd_live_reset_count(&ctrl->ctrl_device, count);
	percpu_ref_put(&queue->q_usage_counter);
	return ret;
}

/* blk_rq_map_kern() calls BUG() for data that needs more vectors than a bio has. */
static bool fits_one_bio(struct request_queue *queue, void *data, __u32 length)
{
	if (!is_vmalloc_addr(data) && blk_rq_aligned(queue, (unsigned long)data, length))
		return true;
	return PFN_UP(offset_in_page(data) + (u64)length) <= BIO_MAX_VECS;
}

/* Returns only once the device is done with @data. A @timeout_ms of 0 is the queue's default. */
int csd_execute(struct request_queue *queue, const __u32 *command, void *data, __u32 length,
		__u32 timeout_ms, struct csd_reply *reply)
{
	struct request_mirror *nvme;
	struct nvme_command cmd;
	struct request *request;
	int ret = 0;

	if (!fits_one_bio(queue, data, length))
		return -EINVAL;

	memcpy(&cmd, command, sizeof(cmd));
	request = blk_mq_alloc_request(queue, nvme_is_write(&cmd) ? REQ_OP_DRV_OUT : REQ_OP_DRV_IN, 0);
	if (IS_ERR(request))
		return PTR_ERR(request);

	nvme = blk_mq_rq_to_pdu(request);
	if (nvme->ctrl != queue->tag_set->driver_data)
		ret = -EPROTO;
	else if (length)
		ret = blk_rq_map_kern(request, data, length, GFP_NOIO);

	if (!ret) {
		nvme_init_request(request, &cmd);
		request->timeout = msecs_to_jiffies(timeout_ms);
		ret = blk_status_to_errno(blk_execute_rq(request, false));
		reply->result = le64_to_cpu(nvme->result.u64);
		reply->status = nvme->status;
		reply->cancelled = nvme->flags & MIRROR_CANCELLED;
	}
	blk_mq_free_request(request);
	return ret;
}
