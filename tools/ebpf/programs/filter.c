// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * usage: csdctl run filter FILE STRING
 *
 * Prints the lines that hold STRING, as `grep -aF` does.
 */
#include <nvme_csd_bpf.h>

CSD_RECORD_DELIMITER('\n');

void csd_start(void *state)
{
	u64 length;
	const u8 *string = csd_argument(0, &length);

	if (csd_argument_count() != 1)
		csd_fail("takes one argument after FILE: the string to look for");
	if (csd_find_byte(string, length, '\n') >= 0)
		csd_fail("the string to look for cannot hold a newline");
}

static void print_lines(const u8 *start, const u8 *end)
{
	csd_output(start, end - start);
	if (end[-1] != '\n')
		csd_print("\n");
}

void csd_chunk(void *state, const u8 *data, u64 size, u64 offset)
{
	const u8 *end = data + size;
	u64 length;
	const u8 *string = csd_argument(0, &length);
	s64 found;

	if (!length) {
		print_lines(data, end);
		return;
	}
	/* Most lines do not match, so look for the string first and for its line afterwards. */
	while ((found = csd_find(data, end - data, string, length)) >= 0) {
		const u8 *match = data + found;
		const u8 *line = data + csd_find_last_byte(data, found, '\n') + 1;
		s64 rest = csd_find_byte(match, end - match, '\n');

		data = rest < 0 ? end : match + rest + 1;
		print_lines(line, data);
	}
}
