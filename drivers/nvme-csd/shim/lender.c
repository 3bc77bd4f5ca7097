// SPDX-License-Identifier: GPL-2.0
/* Finds NVMe functions that publish peer-to-peer memory, and pins their controllers. */

#include <linux/dma-mapping.h>
#include <linux/pci-p2pdma.h>

#include "shim.h"

bool csd_pci_publishes(struct pci_dev *function)
{
	/* No function reads the flag. But a function is closest to itself, if it is found at all. */
	struct pci_dev *found = pci_p2pmem_find(&function->dev);

	pci_dev_put(found);
	return found == function;
}

/* Puts @from, which is NULL at first, and gives a reference to the next function, or NULL. */
struct pci_dev *csd_next_lender(struct pci_dev *from)
{
	do
		from = pci_get_class(PCI_CLASS_STORAGE_EXPRESS, from);
	while (from && !csd_pci_publishes(from));
	return from;
}

/* Negative if @client cannot reach the memory of @lender. */
int csd_lender_distance(struct pci_dev *lender, struct pci_dev *client)
{
	if (!dma_pci_p2pdma_supported(&client->dev))
		return -1;
	return pci_p2pdma_distance(lender, &client->dev, false);
}

static int is_controller(struct device *device, const void *unused)
{
	return device->class && !strcmp(device->class->name, "nvme");
}

/*
 * Keeps the driver bound to @function until csd_lender_unlock(), and gives a reference to its NVMe
 * controller. Gives NULL, and locks nothing, if there is none or its binding may be changing.
 */
struct device *csd_lender_trylock(struct pci_dev *function)
{
	struct device *controller;

	if (!device_trylock(&function->dev))
		return NULL;
	controller = device_find_child(&function->dev, NULL, is_controller);
	if (!controller)
		device_unlock(&function->dev);
	return controller;
}

void csd_lender_unlock(struct pci_dev *function)
{
	device_unlock(&function->dev);
}
