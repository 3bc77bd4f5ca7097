/* SPDX-License-Identifier: GPL-2.0 */
/*
 * What Rust cannot reach: the inbox driver's private structures, macros and inline functions.
 * Nothing here decides policy. bindgen reads this file, so it names no kernel structure's fields.
 */
#ifndef _NVME_CSD_SHIM_H
#define _NVME_CSD_SHIM_H

#include <linux/types.h>

struct block_device;
struct cgroup_subsys_state;
struct class;
struct cred;
struct device;
struct file;
struct kernfs_node;
struct mem_cgroup;
struct pci_dev;
struct request_queue;
struct semaphore;
struct workqueue_struct;

/* References that keep a namespace's queues allocated. They block neither removal nor reset. */
struct csd_namespace {
	struct device *device;
	struct request_queue *io_queue;
	struct request_queue *admin_queue;
	struct pci_dev *function;	/* NULL on fabrics */
	__u64 diskseq;
	__u32 nsid;
	__u32 controller;
	bool is_unused;			/* the inbox driver made no block device of it */
};

struct csd_limits {
	__u32 contiguous_bytes;
	__u32 scattered_bytes;
};

struct csd_reply {
	__u64 result;
	__u16 status;
	bool cancelled;
};

const struct class *csd_block_class(void);
int csd_namespace_get(struct device *device, struct csd_namespace *ns);
void csd_namespace_put(const struct csd_namespace *ns);
struct csd_limits csd_queue_limits(struct request_queue *queue);
bool csd_is_recovering(struct request_queue *queue);
int csd_generic_is_open(struct request_queue *queue);
int csd_reset_count(struct request_queue *queue, __u64 *count);
int csd_namespace_live_reset_count(const struct csd_namespace *ns, __u64 *count);
int csd_execute(struct request_queue *queue, const __u32 *command, void *data, __u32 length,
		__u32 timeout_ms, struct csd_reply *reply);

bool csd_pci_publishes(struct pci_dev *function);
struct pci_dev *csd_next_provider(struct pci_dev *from);
int csd_provider_distance(struct pci_dev *provider, struct pci_dev *client);
struct device *csd_provider_trylock(struct pci_dev *function);
void csd_provider_unlock(struct pci_dev *function);
int csd_live_reset_count(struct device *controller, __u64 *count);
void csd_cmb_enable(struct pci_dev *function);
void *csd_cmb_alias(void *start, size_t length);
void csd_cmb_unalias(void *alias);

#define CSD_MAX_DRIVES 64

/* The NVMe disks that a file's I/O can be sent to. */
struct csd_drives {
	__u64 diskseq[CSD_MAX_DRIVES];
	__u64 paths;		/* a bit for each that is a path of a multipath head */
	__u32 count;
	__u32 boundaries;	/* every size and offset at which I/O may be split, ORed together */
	bool is_incomplete;	/* a head is frozen, so its paths cannot be listed now */
	bool is_zoned;
	bool may_merge;		/* whatever a bio's flags say */
};

/* How a drive's addresses for a CMB compare with those for host memory. */
#define CSD_MAPPING_PHYSICAL	0
#define CSD_MAPPING_TRANSLATED	1
#define CSD_MAPPING_DIFFERENT	2
#define CSD_MAPPING_UNKNOWN	3

struct kernfs_node *csd_array_get(struct file *file);
void csd_array_put(struct kernfs_node *array);
int csd_file_drives(struct file *file, struct kernfs_node *array, struct csd_drives *drives);
int csd_drive_distance(const struct csd_namespace *drive, struct pci_dev *provider);
__u32 csd_drive_mapping(const struct csd_namespace *drive, struct pci_dev *provider, void *memory);

struct csd_file_facts {
	__u32 direct_alignment;	/* 0 without direct I/O */
	__u32 block_size;
	bool known_filesystem;	/* ext4, XFS, zonefs or a block device; else nothing is set */
	bool transformed;	/* the CPU has to see this file's data */
	bool checksummed;	/* the CPU has to see this drive's data */
	bool p2p_queue;
};

/* Kinds of csd_file_io(). The last takes physically contiguous memory, for a physical mapping. */
#define CSD_IO_CACHED		0
#define CSD_IO_DIRECT_PAGES	1
#define CSD_IO_DIRECT_WHOLE	2

/* References to what a task's file I/O is checked against and charged to, and its priority. */
struct csd_owner {
	const struct cred *cred;
	struct mem_cgroup *memory_group;
	struct cgroup_subsys_state *io_group;
	__u16 ioprio;
};

void csd_owner_get(struct csd_owner *owner);
void csd_owner_take_ioprio(struct csd_owner *owner);
void csd_owner_put(const struct csd_owner *owner);
int csd_file_check(struct file *file);
bool csd_file_is_block_device(struct file *file);
struct block_device *csd_file_bdev(struct file *file);
bool csd_file_is_zoned(struct file *file);
bool csd_file_is_transformed(struct file *file);
int csd_file_may(struct file *file, bool write);
__u64 csd_file_size_limit(void);
struct csd_file_facts csd_file_facts(struct file *file);
struct file *csd_file_reopen(struct file *file);
__u64 csd_file_size(struct file *file);
__s64 csd_file_io(struct file *file, const struct csd_owner *owner, bool write,
		  __u32 kind, __u64 position, void *data, __u32 length);
__s64 csd_file_read_back(struct file *file, const struct csd_owner *owner, __u64 position,
			 void *data, __u32 length);
int csd_file_write_back(struct file *file, __u64 position, __u64 length);

/* Where a block device, or a partition, lies in an NVMe namespace. */
struct csd_blocks {
	__u64 start;
	__u32 nsid;
	__u32 block_size;
	__u32 cache_block_size;
};

bool csd_blocks_find(struct file *file, __u32 controller, struct csd_blocks *blocks);
__s64 csd_blocks_begin(struct file *file, const struct csd_owner *owner,
		       const struct csd_blocks *blocks, bool write, __u64 position, __u32 length);
int csd_blocks_written(struct file *file, __u64 position, __u32 length, bool succeeded);

void csd_trace_submit(__u32 controller, const void *op, __u32 opcode, __u64 length, __u64 program);
void csd_trace_complete(__u32 controller, const void *op, __u32 opcode, __u32 outcome, __u64 result,
			__u32 path);

/* The output of the sha256 program for a chunk that is not the last. */
struct csd_sha256_state {
	__u8 words[32];
	__u8 count[8];
	__u8 pending[64];
};

__u32 csd_crc32c(const __u8 *data, size_t length);
void csd_sha256_finish(const struct csd_sha256_state *state, __u8 *digest);

/* Kinds of csd_alloc_workqueue(). */
#define CSD_WQ_PLAIN		0
#define CSD_WQ_RECLAIM		1
#define CSD_WQ_RECLAIM_FILES	2

const char *csd_shared_memory(void);
bool csd_may_exceed_limits(void);
struct workqueue_struct *csd_alloc_workqueue(const char *name, __u32 kind, int max_active);
void csd_sema_init(struct semaphore *semaphore, int count);
bool csd_in_reclaim(void);
unsigned int csd_noio_save(bool for_writeback);
void csd_noio_restore(unsigned int flags);

#endif /* _NVME_CSD_SHIM_H */
