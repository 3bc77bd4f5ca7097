# SPDX-License-Identifier: GPL-2.0

subdir-ccflags-y := -I$(src)/include -I$(src)/include/uapi

obj-m += drivers/nvme-csd/
obj-$(CONFIG_NVME_CSD_SAMPLE) += drivers/raidz-sample/ tests/bench/kernel/
obj-$(CONFIG_NVME_CSD_KUNIT_TEST) += tests/kunit/
