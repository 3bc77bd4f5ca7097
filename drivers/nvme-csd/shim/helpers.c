// SPDX-License-Identifier: GPL-2.0
/* Macros and inline functions, as functions. */

#include <linux/capability.h>
#include <linux/sched/mm.h>
#include <linux/semaphore.h>
#include <linux/user_namespace.h>
#include <linux/workqueue.h>

#include "shim.h"

/* Most callers lack the capability and do not need it, so its absence is not audited. */
bool csd_may_exceed_limits(void)
{
	return ns_capable_noaudit(&init_user_ns, CAP_SYS_RESOURCE);
}

struct workqueue_struct *csd_alloc_workqueue(const char *name, __u32 kind, int max_active)
{
	unsigned int flags = WQ_UNBOUND;

	if (kind != CSD_WQ_PLAIN)
		flags |= WQ_MEM_RECLAIM;
	/*
	 * A filesystem may flush a workqueue that has no rescuer, as it would for any writer. This
	 * flag keeps the rescuer, and drops the warning that such a flush gives.
	 */
	if (kind == CSD_WQ_RECLAIM_FILES)
		flags |= __WQ_LEGACY;
	return alloc_workqueue("%s", flags, max_active, name);
}

void csd_sema_init(struct semaphore *semaphore, int count)
{
	sema_init(semaphore, count);
}

bool csd_in_reclaim(void)
{
	return current->flags & PF_MEMALLOC;
}

unsigned int csd_noio_save(bool for_writeback)
{
	return memalloc_flags_save(PF_MEMALLOC_NOIO | (for_writeback ? PF_LOCAL_THROTTLE : 0));
}

void csd_noio_restore(unsigned int flags)
{
	memalloc_flags_restore(flags);
}
