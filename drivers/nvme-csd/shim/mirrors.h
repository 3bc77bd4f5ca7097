/* SPDX-License-Identifier: GPL-2.0 */
/*
 * The parts of the inbox driver's private structures that no function gives out. Where the kernel's
 * source is present, they are checked against its nvme.h.
 */
#ifndef _NVME_CSD_MIRRORS_H
#define _NVME_CSD_MIRRORS_H

#include <linux/blk-mq.h>
#include <linux/cdev.h>
#include <linux/nvme.h>
#include <linux/ratelimit_types.h>
#include <linux/version.h>

#if LINUX_VERSION_MAJOR != 7 || LINUX_VERSION_PATCHLEVEL != 3
#error "nvme_csd mirrors private structures of Linux 7.3, and builds for no other series"
#endif

/* The start of struct nvme_ctrl. No function gives out its admin queue. */
struct ctrl_mirror {
	bool flags[3];
	int state;
	spinlock_t lock;
	struct mutex scan_lock;
	const void *ops;
	struct request_queue *admin_q;
	void *other_queues[2];
	struct device *dev;
	int instance;
	int numa_node;
	void *tag_sets[2];
	struct list_head namespaces;
	struct mutex namespaces_lock;
	struct srcu_struct srcu;
	struct device ctrl_device;
};

/* struct nvme_request. No function gives both a time-out and the 64-bit result. */
struct request_mirror {
	struct nvme_command *cmd;
	union nvme_result result;
	u8 counters[2];
	u8 flags;
	u16 status;
#ifdef CONFIG_NVME_MULTIPATH
	unsigned long start_time;
#endif
	void *ctrl;
};

/*
 * The starts of struct nvme_ns and struct nvme_ns_head. No function lists a head's paths, or gives
 * out the generic character device of either.
 */
struct ns_mirror {
	struct list_head list;
	void *ctrl;
	struct request_queue *queue;
	struct gendisk *disk;
#ifdef CONFIG_NVME_MULTIPATH
	u32 ana[2];
	atomic_long_t failover;
#endif
	atomic_long_t counters[2];
	struct list_head siblings;
	struct kref kref;
	struct ns_head_mirror *head;
	unsigned long flags;
	struct cdev cdev;
};

struct ns_head_mirror {
	struct list_head list;
	struct srcu_struct srcu;
	void *subsys;
	u8 ids[41];
	u8 lba_shift;
	u16 metadata_sizes[2];
	u8 protection[2];
	struct list_head entry;
	struct kref ref;
	bool flags[3];
	void *effects;
	u64 nuse;
	unsigned int ns_id;
	int instance;
#ifdef CONFIG_BLK_DEV_ZONED
	u64 zsze;
#endif
	unsigned long features;
	struct ratelimit_state rs_nuse;
	struct cdev cdev;
};

#define MIRROR_CANCELLED BIT(0)
#define MIRROR_LIVE 1
#define MIRROR_RESETTING 2
#define MIRROR_CONNECTING 3
#define MIRROR_DELETING 4

#if __has_include(<nvme/host/nvme.h>)
#include <nvme/host/nvme.h>
#define SAME_PLACE(what, field) \
	static_assert(offsetof(struct what##_mirror, field) == offsetof(struct nvme_##what, field))
SAME_PLACE(ctrl, state);
SAME_PLACE(ctrl, lock);
SAME_PLACE(ctrl, admin_q);
SAME_PLACE(ctrl, dev);
SAME_PLACE(ctrl, instance);
SAME_PLACE(ctrl, ctrl_device);
SAME_PLACE(request, result);
SAME_PLACE(request, flags);
SAME_PLACE(request, status);
SAME_PLACE(request, ctrl);
SAME_PLACE(ns, disk);
SAME_PLACE(ns, siblings);
SAME_PLACE(ns, head);
SAME_PLACE(ns, cdev);
SAME_PLACE(ns_head, list);
SAME_PLACE(ns_head, srcu);
SAME_PLACE(ns_head, cdev);
static_assert(MIRROR_CANCELLED == NVME_REQ_CANCELLED);
static_assert(MIRROR_LIVE == NVME_CTRL_LIVE);
static_assert(MIRROR_RESETTING == NVME_CTRL_RESETTING);
static_assert(MIRROR_CONNECTING == NVME_CTRL_CONNECTING);
static_assert(MIRROR_DELETING == NVME_CTRL_DELETING);
#else
void nvme_init_request(struct request *req, struct nvme_command *cmd);
extern const struct attribute_group nvme_dev_diag_attrs_group;
#endif

#endif /* _NVME_CSD_MIRRORS_H */
