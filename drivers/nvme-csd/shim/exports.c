// SPDX-License-Identifier: GPL-2.0
/* Exports the functions of kapi/, which an out-of-tree module cannot do from Rust. */

#include <linux/export.h>
#include <linux/nvme-csd.h>

/* These take only memory and formats, and show nothing of the kernel's internals. */
EXPORT_SYMBOL_NS(nvme_csd_compress, "NVME_CSD");
EXPORT_SYMBOL_NS(nvme_csd_compress_zstd, "NVME_CSD");
EXPORT_SYMBOL_NS(nvme_csd_decompress, "NVME_CSD");
EXPORT_SYMBOL_NS(nvme_csd_checksum, "NVME_CSD");
EXPORT_SYMBOL_NS(nvme_csd_generate, "NVME_CSD");
EXPORT_SYMBOL_NS(nvme_csd_rebuild, "NVME_CSD");

EXPORT_SYMBOL_NS_GPL(nvme_csd_get, "NVME_CSD");
EXPORT_SYMBOL_NS_GPL(nvme_csd_put, "NVME_CSD");
EXPORT_SYMBOL_NS_GPL(nvme_csd_alignment, "NVME_CSD");
EXPORT_SYMBOL_NS_GPL(nvme_csd_alloc, "NVME_CSD");
EXPORT_SYMBOL_NS_GPL(nvme_csd_size, "NVME_CSD");
EXPORT_SYMBOL_NS_GPL(nvme_csd_free, "NVME_CSD");
EXPORT_SYMBOL_NS_GPL(nvme_csd_target_get, "NVME_CSD");
EXPORT_SYMBOL_NS_GPL(nvme_csd_target_p2p_unit, "NVME_CSD");
EXPORT_SYMBOL_NS_GPL(nvme_csd_target_put, "NVME_CSD");
EXPORT_SYMBOL_NS_GPL(nvme_csd_submit, "NVME_CSD");
EXPORT_SYMBOL_NS_GPL(nvme_csd_barrier, "NVME_CSD");
EXPORT_SYMBOL_NS_GPL(nvme_csd_read_stats, "NVME_CSD");
