// SPDX-License-Identifier: GPL-2.0
/* One-call compression and decompression, against the kernel's own zlib. */

#include <linux/kmsg_dump.h>

#include "support.h"

static void the_kernel_inflates_what_the_device_deflates(struct kunit *test)
{
	u8 *data = text(test, SZ_16K + 1);

	for (unsigned int level = 1; level <= 9; level++) {
		u8 *stream = blank(test, SZ_16K);
		size_t size;

		ASSERT_OK(test, nvme_csd_compress(nvme_csd_linear(stream, SZ_16K),
						  nvme_csd_linear(data, SZ_16K + 1), level, &size));
		KUNIT_ASSERT_LT(test, size, SZ_8K);
		KUNIT_ASSERT_TRUE(test, is_blank(stream + size, SZ_16K - size));
		assert_inflates_to(test, stream, size, data, SZ_16K + 1);
	}
}

static void assert_decompresses_to(struct kunit *test, struct nvme_csd_memory stream,
				   const u8 *expected, size_t expected_size)
{
	u8 *found = blank(test, expected_size + 8);
	size_t size;

	ASSERT_OK(test,
		  nvme_csd_decompress(nvme_csd_linear(found, expected_size + 8), stream, &size));
	KUNIT_ASSERT_EQ(test, size, expected_size);
	ASSERT_SAME(test, found, expected, size);
	KUNIT_ASSERT_TRUE(test, is_blank(found + size, 8));
}

static void the_device_inflates_what_the_kernel_deflates(struct kunit *test)
{
	u8 *data = blank(test, SZ_16K + 3);

	/* Level 0 gives stored blocks. */
	for (unsigned int level = 0; level <= 9; level += 3) {
		fill(data, SZ_16K + 3, SZ_1K, level);
		assert_decompresses_to(test, deflated(test, data, SZ_16K + 3, level), data,
				       SZ_16K + 3);
	}
}

static void padding_after_a_stream_is_ignored(struct kunit *test)
{
	u8 *data = text(test, SZ_8K);
	struct nvme_csd_memory stream = deflated(test, data, SZ_8K, 6);
	struct nvme_csd_memory sector = nvme_csd_linear(stream.address, SZ_4K);

	KUNIT_ASSERT_LT(test, stream.size, sector.size);
	assert_decompresses_to(test, sector, data, SZ_8K);
	memset(stream.address + stream.size, 0, sector.size - stream.size);
	assert_decompresses_to(test, sector, data, SZ_8K);
}

static void records_of_512_bytes_to_16_mib_are_offloaded(struct kunit *test)
{
	static const size_t sizes[] = { 512, 513, SZ_4K - 1, SZ_128K, SZ_1M + 2,
					NVME_CSD_MAX_BYTES };

	for (unsigned int n = 0; n < ARRAY_SIZE(sizes); n++) {
		size_t size = sizes[n], room = size - size / 8, stream_size, found_size;
		u8 *data = text(test, size), *stream = blank(test, room), *found = blank(test,
											 size);

		ASSERT_OK(test, nvme_csd_compress(nvme_csd_linear(stream, room),
						  nvme_csd_linear(data, size), 1, &stream_size));
		assert_inflates_to(test, stream, stream_size, data, size);
		ASSERT_OK(test, nvme_csd_decompress(nvme_csd_linear(found, size),
						    nvme_csd_linear(stream,
								    stream_size), &found_size));
		KUNIT_ASSERT_EQ(test, found_size, size);
		ASSERT_SAME(test, found, data, size);
	}
}

static void assert_no_room(struct kunit *test, const u8 *data, size_t size, size_t room)
{
	u8 *stream = blank(test, room);

	ASSERT_ENDS(test, "no room", nvme_csd_compress(nvme_csd_linear(stream, room),
						       nvme_csd_linear(data, size), 6, &size));
	KUNIT_ASSERT_TRUE(test, is_blank(stream, room));
}

/* Counts the new lines of the kernel's log that hold @word. */
static unsigned int lines_with(struct kmsg_dump_iter *log, const char *word)
{
	unsigned int count = 0;
	char line[256];
	size_t length;

	while (kmsg_dump_get_line(log, false, line, sizeof(line), &length))
		count += !!strnstr(line, word, length);
	return count;
}

static void random_data_has_its_own_answer_and_logs_nothing(struct kunit *test)
{
	struct kmsg_dump_iter log;

	kmsg_dump_rewind(&log);
	log.cur_seq = log.next_seq;
	assert_no_room(test, noise(test, 512), 512, 448);
	assert_no_room(test, noise(test, SZ_128K), SZ_128K, SZ_128K - SZ_16K);

	pr_info("the one line about nvme that this test expects\n");
	KUNIT_EXPECT_EQ(test, lines_with(&log, "nvme"), 1);
}

static void a_record_that_does_not_fit_leaves_the_next_unharmed(struct kunit *test)
{
	for (int round = 0; round < 4; round++) {
		u8 *data = text(test, SZ_16K), *stream = blank(test, SZ_8K);
		size_t size;

		assert_no_room(test, noise(test, SZ_16K), SZ_16K, SZ_8K);
		ASSERT_OK(test, nvme_csd_compress(nvme_csd_linear(stream, SZ_8K),
						  nvme_csd_linear(data, SZ_16K), 6, &size));
		assert_inflates_to(test, stream, size, data, SZ_16K);

		ASSERT_ENDS(test, "no room",
			    nvme_csd_decompress(nvme_csd_linear(blank(test, SZ_4K), SZ_4K),
								 nvme_csd_linear(stream,
										 size), &size));
		assert_decompresses_to(test, nvme_csd_linear(stream, SZ_8K), data, SZ_16K);
	}
}

/* Byte by byte around the size that is needed, and then by halves. */
static size_t less_room(size_t room, size_t needed)
{
	return room + 6 > needed ? room - 1 : room / 2;
}

static void shrinking_room_gives_a_whole_stream_or_none(struct kunit *test)
{
	struct nvme_csd_memory from = nvme_csd_linear(text(test, SZ_4K), SZ_4K);
	size_t needed, size;

	ASSERT_OK(test,
		  nvme_csd_compress(nvme_csd_linear(blank(test, SZ_4K), SZ_4K), from, 6, &needed));
	for (size_t room = needed + 2; room; room = less_room(room, needed)) {
		u8 *stream = blank(test, room);

		if (room < needed) {
			assert_no_room(test, from.address, SZ_4K, room);
			continue;
		}
		ASSERT_OK(test, nvme_csd_compress(nvme_csd_linear(stream, room), from, 6, &size));
		KUNIT_ASSERT_LE(test, size, room);
		assert_inflates_to(test, stream, size, from.address, SZ_4K);
	}
}

static void shrinking_room_never_gives_part_of_a_record(struct kunit *test)
{
	struct nvme_csd_memory stream = deflated(test, text(test, SZ_4K), SZ_4K, 6);
	size_t size;

	for (size_t room = SZ_4K - 1; room; room = less_room(room, SZ_4K)) {
		u8 *found = blank(test, room);

		ASSERT_ENDS(test, "no room",
			    nvme_csd_decompress(nvme_csd_linear(found, room), stream, &size));
		KUNIT_ASSERT_TRUE(test, is_blank(found, room));
	}
}

static void a_damaged_cut_or_foreign_stream_is_counted_as_bad_input(struct kunit *test)
{
	struct nvme_csd_memory stream = deflated(test, text(test, SZ_4K), SZ_4K, 6);
	struct nvme_csd_memory to = nvme_csd_linear(blank(test, SZ_8K), SZ_8K);
	u8 *bytes = stream.address;
	size_t size;

	ASSERT_ENDS(test, "bad input",
		    nvme_csd_decompress(to, nvme_csd_linear(bytes, stream.size - 1), &size));
	/* Raw deflate, with no zlib header. */
	ASSERT_ENDS(test, "bad input",
		    nvme_csd_decompress(to, nvme_csd_linear(bytes + 2, stream.size - 2), &size));
	bytes[stream.size - 1] ^= 1;
	ASSERT_ENDS(test, "bad input", nvme_csd_decompress(to, stream, &size));
	KUNIT_EXPECT_TRUE(test, is_blank(to.address, to.size));
}

static struct kunit_case cases[] = {
	KUNIT_CASE(the_kernel_inflates_what_the_device_deflates),
	KUNIT_CASE(the_device_inflates_what_the_kernel_deflates),
	KUNIT_CASE(padding_after_a_stream_is_ignored),
	KUNIT_CASE_SLOW(records_of_512_bytes_to_16_mib_are_offloaded),
	KUNIT_CASE(random_data_has_its_own_answer_and_logs_nothing),
	KUNIT_CASE(a_record_that_does_not_fit_leaves_the_next_unharmed),
	KUNIT_CASE(shrinking_room_gives_a_whole_stream_or_none),
	KUNIT_CASE(shrinking_room_never_gives_part_of_a_record),
	KUNIT_CASE(a_damaged_cut_or_foreign_stream_is_counted_as_bad_input),
	{}
};

DEVICE_SUITE("healthy_zlib", cases);
