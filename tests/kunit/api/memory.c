// SPDX-License-Identifier: GPL-2.0
/* Every call takes every kind of kernel memory, as input and as output. */

#include <linux/scatterlist.h>
#include <linux/vmalloc.h>

#include "support.h"

#define SIZE	20004
/* More than a page of entries, so that the list is chained. */
#define PIECES	(SG_MAX_SINGLE_ALLOC + 20)

struct kind {
	const char *name;
	/* At least SIZE + GUARD_BYTES. */
	struct nvme_csd_memory (*allocate)(struct kunit *test);
};

static struct nvme_csd_memory slab(struct kunit *test)
{
	void *memory = kunit_kmalloc(test, SIZE + GUARD_BYTES, GFP_KERNEL);

	KUNIT_ASSERT_NOT_NULL(test, memory);
	return nvme_csd_linear(memory, SIZE);
}

KUNIT_DEFINE_ACTION_WRAPPER(free_virtual, vfree, const void *);

static struct nvme_csd_memory virtual(struct kunit *test)
{
	void *memory = vmalloc(PAGE_SIZE + SIZE + GUARD_BYTES);

	KUNIT_ASSERT_NOT_NULL(test, memory);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, free_virtual, memory), 0);
	return nvme_csd_linear(memory, SIZE);
}

static struct nvme_csd_memory unaligned(struct kunit *test)
{
	return nvme_csd_linear(virtual(test).address + PAGE_SIZE - 1, SIZE);
}

KUNIT_DEFINE_ACTION_WRAPPER(free_table, sg_free_table, struct sg_table *);

/* Pieces of 1 to 61 bytes in falling order of address, then one of several pages. */
static struct nvme_csd_memory scattered(struct kunit *test)
{
	struct sg_table *table = (void *)blank(test, sizeof(*table));
	u8 *small = slab(test).address, *large = slab(test).address;
	struct scatterlist *sg;
	unsigned int n;

	KUNIT_ASSERT_EQ(test, sg_alloc_table(table, PIECES, GFP_KERNEL), 0);
	KUNIT_ASSERT_EQ(test, kunit_add_action_or_reset(test, free_table, table), 0);
	for_each_sgtable_sg(table, sg, n) {
		if (sg_is_last(sg))
			sg_set_buf(sg, large + 3, SIZE);
		else
			sg_set_buf(sg, small + 67 * (PIECES - n), 1 + n % 61);
	}
	return nvme_csd_scattered(table->sgl, SIZE);
}

static const struct kind kinds[] = {
	{ "slab", slab },
	{ "vmalloc", virtual },
	{ "unaligned", unaligned },
	{ "scattered", scattered },
};

KUNIT_ARRAY_PARAM_DESC(kind, kinds, name);

/* Memory of the kind under test that holds @data, and then POISON. */
static struct nvme_csd_memory holding(struct kunit *test, const void *data, size_t size)
{
	struct nvme_csd_memory memory = ((const struct kind *)test->param_value)->allocate(test);
	u8 *bytes = blank(test, SIZE + GUARD_BYTES);

	memcpy(bytes, data, size);
	if (memory.address)
		memcpy(memory.address, bytes, SIZE + GUARD_BYTES);
	else
		sg_copy_from_buffer(memory.sg, PIECES, bytes, SIZE + GUARD_BYTES);
	return memory;
}

static struct nvme_csd_memory empty(struct kunit *test)
{
	return holding(test, "", 0);
}

/* Its first @size bytes, after which it must still be blank. */
static u8 *written(struct kunit *test, struct nvme_csd_memory memory, size_t size)
{
	u8 *bytes = memory.address;

	if (!bytes) {
		bytes = blank(test, SIZE + GUARD_BYTES);
		sg_copy_to_buffer(memory.sg, PIECES, bytes, SIZE + GUARD_BYTES);
	}
	KUNIT_ASSERT_TRUE(test, is_blank(bytes + size, SIZE + GUARD_BYTES - size));
	return bytes;
}

static void each_kind_is_compressed_and_decompressed(struct kunit *test)
{
	struct nvme_csd_memory stream = empty(test), found = empty(test);
	u8 *data = text(test, SIZE);
	size_t size;

	ASSERT_OK(test, nvme_csd_compress(stream, holding(test, data, SIZE), 6, &stream.size));
	assert_inflates_to(test, written(test, stream, stream.size), stream.size, data, SIZE);
	ASSERT_OK(test, nvme_csd_decompress(found, stream, &size));
	KUNIT_ASSERT_EQ(test, size, SIZE);
	ASSERT_SAME(test, written(test, found, SIZE), data, SIZE);
}

static void each_kind_is_checksummed(struct kunit *test)
{
	u8 *data = noise(test, SIZE);
	union nvme_csd_digest expected = raidz_checksum(NVME_CSD_SHA256, data, SIZE), found;

	ASSERT_OK(test, nvme_csd_checksum(NVME_CSD_SHA256, holding(test, data, SIZE), &found));
	KUNIT_ASSERT_MEMEQ(test, &found, &expected, sizeof(found));
}

static void each_kind_gets_parity_and_is_rebuilt(struct kunit *test)
{
	u8 *first = noise(test, SIZE), *second = noise(test, SIZE);
	struct nvme_csd_memory columns[] = {
		holding(test, first, SIZE), holding(test, second, SIZE), empty(test),
	};
	struct nvme_csd_memory plain[] = {
		nvme_csd_linear(first, SIZE), nvme_csd_linear(second, SIZE), columns[2],
	};

	ASSERT_OK(test, nvme_csd_generate(STRIPE(RAIDZ, 2, 1), columns));
	ASSERT_SAME(test, written(test, columns[2], SIZE),
		    parity_by_rule(test, STRIPE(RAIDZ, 2, 1), plain, 0), SIZE);
	columns[1] = empty(test);
	ASSERT_OK(test, nvme_csd_rebuild(STRIPE(RAIDZ, 2, 1), columns, BIT(1)));
	ASSERT_SAME(test, written(test, columns[1], SIZE), second, SIZE);
}

static void each_kind_is_copied_in_and_out(struct kunit *test)
{
	struct nvme_csd_device *device = get_csd(test);
	struct nvme_csd_view view = new_view(test, device, SIZE);
	u8 *data = noise(test, SIZE);
	struct nvme_csd_step steps[] = {
		{ NVME_CSD_COPY_IN, .to = view, .memory = holding(test, data, SIZE) },
		{ NVME_CSD_COPY_OUT, .from = view, .memory = empty(test) },
	};

	ASSERT_OK(test, run_job(device, steps, ARRAY_SIZE(steps)));
	ASSERT_SAME(test, written(test, steps[1].memory, SIZE), data, SIZE);
}

static struct kunit_case cases[] = {
	KUNIT_CASE_PARAM(each_kind_is_compressed_and_decompressed, kind_gen_params),
	KUNIT_CASE_PARAM(each_kind_is_checksummed, kind_gen_params),
	KUNIT_CASE_PARAM(each_kind_gets_parity_and_is_rebuilt, kind_gen_params),
	KUNIT_CASE_PARAM(each_kind_is_copied_in_and_out, kind_gen_params),
	{}
};

DEVICE_SUITE("healthy_memory", cases);
