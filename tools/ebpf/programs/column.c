// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * usage: csdctl run column FILE [COLUMN [SEPARATOR]]
 *
 * Prints the minimum, maximum, sum and count of the 64-bit integers in one column of a text file.
 * Columns count from 1, and are split at the byte SEPARATOR or else at runs of spaces and tabs.
 * A line that has no such integer there, such as a heading, is counted as skipped.
 */
#include <nvme_csd_bpf.h>

#define BLANKS 256

struct summary {
	u64 column, separator;
	s64 min, max;
	u64 sum_low, sum_high; /* 128 bits, which cannot overflow */
	u64 count, skipped;
};

CSD_STATE(struct summary);
CSD_RECORD_DELIMITER('\n');

void csd_start(struct summary *state)
{
	u64 size;
	s64 column = 1;
	const u8 *word = csd_argument(0, &size);

	if (csd_argument_count() > 2 || (word && !csd_parse_s64(word, size, &column)) || column < 1)
		csd_fail("takes a column's number after FILE, from 1, and then a separator");
	word = csd_argument(1, &size);
	if (word && size != 1)
		csd_fail("the separator must be one byte");
	state->column = column;
	state->separator = word ? *word : BLANKS;
	state->min = ~0ULL >> 1;
	state->max = -state->min - 1;
}

static int is_blank(u8 byte)
{
	return byte == ' ' || byte == '\t' || byte == '\r';
}

static void add(struct summary *state, s64 min, s64 max, u64 low, u64 high)
{
	if (min < state->min)
		state->min = min;
	if (max > state->max)
		state->max = max;
	state->sum_low += low;
	state->sum_high += high + (state->sum_low < low);
}

static int parse_line(const struct summary *state, const u8 *next, const u8 *end, s64 *value)
{
	const u8 *field = next, *stop = next;

	for (u64 column = state->column; column; column--) {
		if (next >= end)
			return 0;
		field = next;
		if (state->separator == BLANKS) {
			while (field < end && is_blank(*field))
				field++;
			for (stop = field; stop < end && !is_blank(*stop); stop++)
				;
		} else {
			s64 size = csd_find_byte(field, end - field, state->separator);

			stop = size < 0 ? end : field + size;
		}
		next = stop + 1;
	}
	if (state->separator != BLANKS) {
		while (field < stop && is_blank(*field))
			field++;
		while (field < stop && is_blank(stop[-1]))
			stop--;
	}
	return csd_parse_s64(field, stop - field, value);
}

void csd_chunk(struct summary *state, const u8 *data, u64 size, u64 offset)
{
	const u8 *end = data + size;

	while (data < end) {
		s64 value, length = csd_find_byte(data, end - data, '\n');
		const u8 *stop = length < 0 ? end : data + length;

		if (parse_line(state, data, stop, &value)) {
			add(state, value, value, value, value >> 63);
			state->count++;
		} else {
			state->skipped++;
		}
		data = stop + 1;
	}
}

void csd_merge(struct summary *total, const struct summary *part)
{
	add(total, part->min, part->max, part->sum_low, part->sum_high);
	total->count += part->count;
	total->skipped += part->skipped;
}

/* Long division by 10^9 gives the last nine digits, and the rest are printed before them. */
static void print_u128(u64 high, u64 low)
{
	const u64 billion = 1000000000;
	u64 upper = high % billion << 32 | low >> 32;
	u64 lower = upper % billion << 32 | (low & 0xffffffff);

	if (!high) {
		csd_print_u64(low);
		return;
	}
	print_u128(high / billion, upper / billion << 32 | lower / billion);
	csd_print_padded(lower % billion, 9);
}

void csd_finish(struct summary *state)
{
	u64 high = state->sum_high, low = state->sum_low;

	if (state->count) {
		csd_print("min ");
		csd_print_s64(state->min);
		csd_print("\nmax ");
		csd_print_s64(state->max);
		csd_print("\n");
	}
	csd_print("sum ");
	if (high >> 63) {
		csd_print("-");
		high = ~high + !low;
		low = -low;
	}
	print_u128(high, low);
	csd_print("\ncount ");
	csd_print_u64(state->count);
	csd_print("\nskipped ");
	csd_print_u64(state->skipped);
	csd_print("\n");
}
