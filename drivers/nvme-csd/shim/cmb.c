// SPDX-License-Identifier: GPL-2.0
/* Finds NVMe functions that publish a CMB, pins their controllers, and keeps the CMB usable. */

#include <linux/dma-mapping.h>
#include <linux/io-64-nonatomic-hi-lo.h>
#include <linux/nvme.h>
#include <linux/pci-p2pdma.h>
#include <linux/vmalloc.h>

#include "shim.h"

bool csd_pci_publishes(struct pci_dev *function)
{
	/* No function reads the flag. But a function is closest to itself, if it is found at all. */
	struct pci_dev *found = pci_p2pmem_find(&function->dev);

	pci_dev_put(found);
	return found == function;
}

/* Puts @from, which is NULL at first, and gives a reference to the next function, or NULL. */
struct pci_dev *csd_next_provider(struct pci_dev *from)
{
	do
		from = pci_get_class(PCI_CLASS_STORAGE_EXPRESS, from);
	while (from && !csd_pci_publishes(from));
	return from;
}

/* Negative if @client cannot reach the memory of @provider. */
int csd_provider_distance(struct pci_dev *provider, struct pci_dev *client)
{
	if (!dma_pci_p2pdma_supported(&client->dev))
		return -1;
	return pci_p2pdma_distance(provider, &client->dev, false);
}

static int is_controller(struct device *device, const void *unused)
{
	return device->class && !strcmp(device->class->name, "nvme");
}

/*
 * Keeps the driver bound to @function until csd_provider_unlock(), and gives a reference to its NVMe
 * controller. Gives NULL, and locks nothing, if there is none or its binding may be changing.
 */
struct device *csd_provider_trylock(struct pci_dev *function)
{
	struct device *controller;

	if (!device_trylock(&function->dev))
		return NULL;
	controller = device_find_child(&function->dev, NULL, is_controller);
	if (!controller)
		device_unlock(&function->dev);
	return controller;
}

void csd_provider_unlock(struct pci_dev *function)
{
	device_unlock(&function->dev);
}

/*
 * A function, bus or subsystem reset clears CMBMSC, and so does a loss of power. The inbox driver
 * writes it only when it binds. This writes the same value again, if the CMB is off.
 */
void csd_cmb_enable(struct pci_dev *function)
{
	static DEFINE_MUTEX(lock);
	void __iomem *registers;
	u32 size, location;
	u64 unit, base;

	/* The first write would turn off a CMB that another caller has just turned on. */
	guard(mutex)(&lock);
	registers = pci_iomap(function, 0, NVME_REG_DBS);
	if (!registers)
		return;

	if (readl(registers + NVME_REG_CSTS) != U32_MAX &&
	    NVME_CAP_CMBS(hi_lo_readq(registers + NVME_REG_CAP)) &&
	    !(readl(registers + NVME_REG_CMBMSC) & NVME_CMBMSC_CMSE)) {
		writel(NVME_CMBMSC_CRE, registers + NVME_REG_CMBMSC);
		size = readl(registers + NVME_REG_CMBSZ);
		location = readl(registers + NVME_REG_CMBLOC);
		if (size && NVME_CMB_BIR(location) < PCI_STD_NUM_BARS) {
			unit = BIT_ULL(12 + 4 * min((size >> NVME_CMBSZ_SZU_SHIFT) & NVME_CMBSZ_SZU_MASK, 6));
			base = pci_bus_address(function, NVME_CMB_BIR(location)) +
			       unit * NVME_CMB_OFST(location);
			hi_lo_writeq(base | NVME_CMBMSC_CRE | NVME_CMBMSC_CMSE,
				     registers + NVME_REG_CMBMSC);
			readl(registers + NVME_REG_CMBMSC);
		}
	}
	pci_iounmap(function, registers);
}

/*
 * A second mapping of whole pages of a CMB, or NULL. A filesystem fills a hole with
 * memset(), which faults on device memory on arm64. It does not on memory that is only uncached.
 * On x86 it works on any mapping, and two mappings of a page must have the same type.
 */
void *csd_cmb_alias(void *start, size_t length)
{
	size_t count = length >> PAGE_SHIFT;
	struct page **pages __free(kvfree) = kvmalloc_array(count, sizeof(*pages), GFP_KERNEL);

	if (!pages)
		return NULL;
	for (size_t n = 0; n < count; n++)
		pages[n] = virt_to_page(start + n * PAGE_SIZE);
	return vmap(pages, count, VM_MAP, IS_ENABLED(CONFIG_X86) ? pgprot_noncached(PAGE_KERNEL) :
								   pgprot_writecombine(PAGE_KERNEL));
}

void csd_cmb_unalias(void *alias)
{
	vunmap(alias);
}
