// SPDX-License-Identifier: GPL-2.0
/* Macros and inline functions, as functions. */

#include <linux/pci.h>
#include <linux/sched/mm.h>
#include <linux/semaphore.h>
#include <linux/workqueue.h>

#include "shim.h"

const char *csd_pci_name(struct pci_dev *function)
{
	return pci_name(function);
}

struct workqueue_struct *csd_alloc_workqueue(const char *name, bool reclaim, int max_active)
{
	return alloc_workqueue("%s", WQ_UNBOUND | (reclaim ? WQ_MEM_RECLAIM : 0), max_active, name);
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
