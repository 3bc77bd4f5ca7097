/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * The only header that a program for `csdctl run` needs. Build a program with
 *
 *	clang -O2 -target bpf -c program.c
 *
 * A program must define the first of these functions. The others are optional:
 *
 *	void csd_chunk(STATE *state, const u8 *data, u64 size, u64 offset);
 *		Runs on the device, for each chunk of the file. @offset is @data's file offset.
 *	void csd_start(STATE *state);
 *		Runs first, on a state of zeros.
 *	void csd_merge(STATE *total, const STATE *part);
 *		Lets chunks run in parallel, each on a copy of the state from csd_start(). The
 *		resulting states are then merged in file order. Without this function, each chunk
 *		waits for the state that the previous chunk produces.
 *	void csd_finish(STATE *state);
 *		Runs last.
 *
 * With CSD_RECORD_DELIMITER, it may also define these:
 *
 *	s64 csd_header(STATE *state, const u8 *data, u64 size, u64 offset, u64 is_last);
 *		Runs on the host before each file that is not empty, on its first 4 KiB. It may
 *		change the state that the file's chunks start with. Returns how many bytes they
 *		skip, or unless @is_last, CSD_MORE to be called with 64 KiB and then 1 MiB.
 *	s64 csd_record_end(const STATE *state, const u8 *data, u64 size, u64 least);
 *		For records that can hold their delimiter. @data starts with a record. Returns the
 *		offset just after the first delimiter that ends a record and is at @least or later,
 *		or CSD_MORE if @data has none.
 *
 * With CSD_MAP, it must define both of these, which run on the host:
 *
 *	void csd_merge_value(VALUE *total, const VALUE *part);
 *		Merges two values of one key, in file order.
 *	void csd_finish_key(STATE *state, const VALUE *value, const u8 *key, u64 size);
 *		Runs for each key, in the order of memcmp(), before csd_finish().
 *
 * Only the state and the map are kept between these calls. A pointer stored in them is not valid in
 * a later call.
 */
#ifndef NVME_CSD_BPF_H
#define NVME_CSD_BPF_H

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char s8;
typedef short s16;
typedef int s32;
typedef long long s64;

/* The version of this contract. Other global names that start with csd_ are reserved, too. */
const u64 csd_abi = 1;

/* Gives the program a state, of at most 256 MiB. Without one, STATE is void. */
#define CSD_STATE(type)							\
	void csd_start(type *state);					\
	void csd_chunk(type *state, const u8 *data, u64 size, u64 offset);	\
	void csd_merge(type *total, const type *part);			\
	void csd_finish(type *state);					\
	const u64 csd_state_size = sizeof(type)

/*
 * With one of these, csd_chunk() gets only whole records. The exception is a file's last record,
 * which may lack its delimiter or be short.
 */
#define CSD_RECORD_DELIMITER(byte)	const u64 csd_record_delimiter = (u8)(byte)
#define CSD_RECORD_SIZE(bytes)		const u64 csd_record_size = (bytes)

#define CSD_MORE (-1)

/* Gives the program a map from strings to values of at most 64 KiB. csd_chunk() then cannot print. */
#define CSD_MAP(state_type, type)					\
	void csd_merge_value(type *total, const type *part);		\
	void csd_finish_key(state_type *state, const type *value, const u8 *key, u64 size);	\
	const u64 csd_value_size = sizeof(type)

/* Makes the records the rows of the struct csd_table that is this @member of the state. */
#define CSD_TABLE(type, member)						\
	s64 csd_header(type *state, const u8 *data, u64 size, u64 offset, u64 is_last)	\
	{								\
		return csd_table_header(&state->member, data, size, offset, is_last);	\
	}								\
	s64 csd_record_end(const type *state, const u8 *data, u64 size, u64 least)	\
	{								\
		return csd_csv_record_end(state->member.separator, data, size, least);	\
	}								\
	CSD_RECORD_DELIMITER('\n')

/* For a function that is long or has a large frame. A program that does not call it has no copy. */
#define CSD_SHARED static __attribute__((noinline, unused))

#define CSD_HELPER(number, result, name, ...) \
	static result (*const name)(__VA_ARGS__) __attribute__((unused)) = (void *)number

/* The run's ranges, numbered from 1. Under `csdctl run` their sizes and contents are unspecified. */
CSD_HELPER(1, void *, csd_range, u64 number);
CSD_HELPER(2, u64, csd_range_size, u64 number);
/* The read-only parameters. Under `csdctl run`, see csd_argument(). */
CSD_HELPER(3, const void *, csd_parameters, void);
CSD_HELPER(4, u64, csd_parameters_size, void);

/* The base-2 logarithm with 32 fraction bits, rounded down by less than 2^-31; 0 if @x is 0. */
CSD_HELPER(5, u64, csd_log2, u64 x);
/* Allocates zeroed memory, aligned to 8. Returns null if the 4 MiB heap has no room for it. */
CSD_HELPER(6, void *, csd_alloc, u64 size);
/* Appends to the job's output, which is in file order. Returns the bytes output by this run. */
CSD_HELPER(7, u64, csd_output, const void *data, u64 size);
/* Ends the job with a message, of which 256 bytes are shown. It does not return. */
CSD_HELPER(8, void, csd_fail_with, const void *message, u64 size);

CSD_HELPER(9, void *, csd_memmove, void *to, const void *from, u64 size);
CSD_HELPER(10, void *, csd_memset, void *to, u64 byte, u64 size);
CSD_HELPER(11, s64, csd_memcmp, const void *a, const void *b, u64 size);
/* These return the offset of a match, or -1. */
CSD_HELPER(12, s64, csd_find, const void *data, u64 size, const void *needle, u64 needle_size);
CSD_HELPER(13, s64, csd_find_byte, const void *data, u64 size, u64 byte);
CSD_HELPER(14, s64, csd_find_last_byte, const void *data, u64 size, u64 byte);

/* @crc is the CRC of the preceding data, or 0 to start. */
CSD_HELPER(15, u32, csd_crc32, u32 crc, const void *data, u64 size);
CSD_HELPER(16, u32, csd_crc32c, u32 crc, const void *data, u64 size);

#define CSD_SHA256_FIRST	1 /* these bytes start the message */
#define CSD_SHA256_LAST		2 /* these bytes end it, which makes @digest valid */
struct csd_sha256 {
	u8 digest[32];
	u8 pending[72];
};
CSD_HELPER(17, void, csd_sha256, struct csd_sha256 *state, const void *data, u64 size, u64 flags);
/* Writes four sums. @size is a multiple of 4, and @big_endian is 0 or 1. */
CSD_HELPER(18, void, csd_fletcher4, u64 *sums, const void *data, u64 size, u64 big_endian);

/* Each takes a string literal. */
#define csd_fail(literal)	csd_fail_with("" literal, sizeof(literal) - 1)
#define csd_print(literal)	csd_output("" literal, sizeof(literal) - 1)

/* How many arguments follow FILE on the command line. */
static inline u64 csd_argument_count(void)
{
	return *(const u32 *)csd_parameters();
}

/* Returns argument @index, counted from 0, or null. @size excludes its terminating NUL. */
static inline const u8 *csd_argument(u64 index, u64 *size)
{
	const u32 *table = csd_parameters();

	*size = 0;
	if (index >= table[0])
		return 0;
	*size = table[2 + 2 * index];
	return (const u8 *)table + table[1 + 2 * index];
}

/* Parses an optional sign and decimal digits. Returns 0 on any other character, or on overflow. */
static inline int csd_parse_s64(const u8 *text, u64 size, s64 *value)
{
	const u8 *end = text + size;
	u64 negative = size && *text == '-', magnitude = 0;

	if (negative || (size && *text == '+'))
		text++;
	if (text == end)
		return 0;
	for (; text < end; text++) {
		u64 digit = *text - (u64)'0';

		if (digit > 9 || magnitude > (1ULL << 63) / 10)
			return 0;
		magnitude = magnitude * 10 + digit;
	}
	*value = negative ? -magnitude : magnitude;
	return magnitude < (1ULL << 63) + negative;
}

/* Prints in decimal, padded with leading zeros to @width digits. @width is at most 20. */
static inline void csd_print_padded(u64 value, u64 width)
{
	u8 digits[20];
	u64 count = 0;

	do {
		digits[sizeof(digits) - ++count] = '0' + value % 10;
		value /= 10;
	} while ((value || count < width) && count < sizeof(digits));
	csd_output(digits + sizeof(digits) - count, count);
}

static inline void csd_print_u64(u64 value)
{
	csd_print_padded(value, 1);
}

static inline void csd_print_s64(s64 value)
{
	if (value < 0)
		csd_print("-");
	csd_print_u64(value < 0 ? -(u64)value : (u64)value);
}

/* Prints a number that has 32 fraction bits, rounded to @decimals places, from 1 to 9. */
static inline void csd_print_fixed(u64 value, u64 decimals)
{
	u64 scale = 1, fraction;

	for (u64 i = 0; i < decimals; i++)
		scale *= 10;
	fraction = ((value & 0xffffffff) * scale + (1ULL << 31)) >> 32;
	csd_print_u64((value >> 32) + fraction / scale);
	csd_print(".");
	csd_print_padded(fraction % scale, decimals);
}

/* Messages */

/* A message that is put together from parts. Start with a size of 0. What does not fit is cut off. */
struct csd_message {
	u8 size;
	u8 text[255];
};

CSD_SHARED void csd_append(struct csd_message *message, const void *text, u64 size)
{
	u64 room = sizeof(message->text) - message->size;

	size = size < room ? size : room;
	csd_memmove(message->text + message->size, text, size);
	message->size += size;
}

#define csd_append_literal(message, literal) csd_append(message, "" literal, sizeof(literal) - 1)

CSD_SHARED void csd_append_u64(struct csd_message *message, u64 value)
{
	u8 digit = '0' + value % 10;

	if (value > 9)
		csd_append_u64(message, value / 10);
	csd_append(message, &digit, 1);
}

/* Shows a message on standard error when the job ends. Only functions on the host may call it. */
CSD_SHARED void csd_warn(const struct csd_message *message)
{
	struct csd_message *slot = csd_range(3), *end = slot + csd_range_size(3) / sizeof(*slot);

	if (!csd_range(4))
		csd_fail("csd_chunk cannot call csd_warn; note it in the state, and warn later");
	while (slot < end && slot->size)
		slot++;
	if (slot < end)
		csd_memmove(slot, message, 1 + message->size);
}

/* Decimals */

/* One unit of a decimal's whole part is this many of @high, and one of @high this many of @low. */
#define CSD_DECIMAL_BASE	1000000000000000000ULL
#define CSD_BASE_DIGITS		18

/* The exact number @whole + @high / 10^18 + @low / 10^36, which was written with @places places. */
struct csd_decimal {
	s64 whole;
	u64 high, low, places;
};

/* The same with a whole part of 128 bits, which no input can overflow. All zeros is 0. */
struct csd_sum {
	u64 whole_low, whole_high, high, low, places;
};

/* What is known of a series of decimals. All zeros is the empty series. */
struct csd_summary {
	u64 count;
	struct csd_sum sum;
	struct csd_decimal min, max;
};

static inline int csd_is_blank(u8 byte)
{
	return byte <= ' ' && (byte == ' ' || byte == '\t' || byte == '\r');
}

static inline u64 csd_power_of_ten(u64 exponent)
{
	static const u64 powers[] = {
		1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9,
		1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18,
	};

	return powers[exponent];
}

/* Replaces a fraction by 1 minus itself and returns 1, unless it is 0. */
static inline u64 csd_complement(u64 *high, u64 *low)
{
	if (!(*high | *low))
		return 0;
	*high = CSD_DECIMAL_BASE - *high - (*low != 0);
	*low = *low ? CSD_DECIMAL_BASE - *low : 0;
	return 1;
}

/* Reads what csd_parse_decimal() does, after the sign. @text has @digits digits before any point. */
CSD_SHARED int csd_parse_magnitude(const u8 *text, const u8 *end, u64 digits,
				   struct csd_decimal *value)
{
	const u8 *stop = text + digits;
	s64 exponent = 0, places = 0, power;

	if (stop < end && *stop == '.')
		for (stop++; stop < end && *stop - (u64)'0' <= 9; stop++)
			places++;
	if (!digits && !places)
		return 0;
	if (stop < end && ((*stop | 0x20) != 'e' || !csd_parse_s64(stop + 1, end - stop - 1, &exponent)))
		return 0;
	if (exponent != (s32)exponent)
		return 0;
	places -= exponent;
	*value = (struct csd_decimal){};
	if (places > 0)
		value->places = places < 2 * CSD_BASE_DIGITS ? places : 2 * CSD_BASE_DIGITS;
	for (power = digits + exponent; text < stop; text++) {
		u64 digit = *text - (u64)'0';

		if (digit > 9)
			continue;
		power--;
		if (!digit)
			continue;
		if (power > CSD_BASE_DIGITS || power < -2 * CSD_BASE_DIGITS)
			return 0;
		if (power >= 0)
			value->whole = (u64)value->whole + digit * csd_power_of_ten(power);
		else if (power >= -CSD_BASE_DIGITS)
			value->high += digit * csd_power_of_ten(power + CSD_BASE_DIGITS);
		else
			value->low += digit * csd_power_of_ten(power + 2 * CSD_BASE_DIGITS);
	}
	return 1;
}

/*
 * Parses a number such as 12, -0.50 or 1.5e-3, with any blanks around it. Returns 0 on other text,
 * if it is outside the range of an s64, or if it needs more than 36 places. It never rounds.
 */
static inline int csd_parse_decimal(const u8 *text, u64 size, struct csd_decimal *value)
{
	const u8 *end = text + size, *next;
	u64 whole = 0, negative;

	while (text < end && csd_is_blank(end[-1]))
		end--;
	if (text == end)
		return 0;
	while (csd_is_blank(*text))
		text++;
	negative = *text == '-';
	if (negative || *text == '+')
		text++;
	for (next = text; next < end && *next - (u64)'0' <= 9; next++)
		whole = whole * 10 + (*next - (u64)'0');
	if (next == end && next > text && next - text <= CSD_BASE_DIGITS) {
		*value = (struct csd_decimal){ .whole = negative ? -whole : whole };
		return 1;
	}
	if (!csd_parse_magnitude(text, end, next - text, value))
		return 0;
	whole = value->whole;
	if (negative) {
		whole += csd_complement(&value->high, &value->low);
		value->whole = -whole;
	}
	return whole < (1ULL << 63) + negative;
}

static inline int csd_decimal_is_less(const struct csd_decimal *a, const struct csd_decimal *b)
{
	if (a->whole != b->whole)
		return a->whole < b->whole;
	return a->high != b->high ? a->high < b->high : a->low < b->low;
}

static inline struct csd_sum csd_sum_of(const struct csd_decimal *value)
{
	return (struct csd_sum){
		value->whole, value->whole >> 63, value->high, value->low, value->places,
	};
}

static inline void csd_sum_merge(struct csd_sum *total, const struct csd_sum *part)
{
	total->whole_low += part->whole_low;
	total->whole_high += part->whole_high + (total->whole_low < part->whole_low);
	if (!part->places)
		return;
	if (part->places > total->places)
		total->places = part->places;
	total->high += part->high;
	total->low += part->low;
	if (total->low >= CSD_DECIMAL_BASE) {
		total->low -= CSD_DECIMAL_BASE;
		total->high++;
	}
	if (total->high >= CSD_DECIMAL_BASE) {
		total->high -= CSD_DECIMAL_BASE;
		total->whole_high += !++total->whole_low;
	}
}

static inline void csd_sum_add(struct csd_sum *total, const struct csd_decimal *value)
{
	struct csd_sum part = csd_sum_of(value);

	csd_sum_merge(total, &part);
}

/* Of equal values, the first stays the minimum or the maximum. */
static inline void csd_summary_add(struct csd_summary *total, const struct csd_decimal *value)
{
	if (!total->count || csd_decimal_is_less(value, &total->min))
		total->min = *value;
	if (!total->count || csd_decimal_is_less(&total->max, value))
		total->max = *value;
	total->count++;
	csd_sum_add(&total->sum, value);
}

static inline void csd_summary_merge(struct csd_summary *total, const struct csd_summary *part)
{
	if (!part->count)
		return;
	if (!total->count || csd_decimal_is_less(&part->min, &total->min))
		total->min = part->min;
	if (!total->count || csd_decimal_is_less(&total->max, &part->max))
		total->max = part->max;
	total->count += part->count;
	csd_sum_merge(&total->sum, &part->sum);
}

/* Long division by 10^9 gives the last nine digits, and the rest are printed before them. */
CSD_SHARED void csd_print_u128(u64 high, u64 low)
{
	const u64 billion = 1000000000;
	u64 upper = high % billion << 32 | low >> 32;
	u64 lower = upper % billion << 32 | (low & 0xffffffff);

	if (!high) {
		csd_print_u64(low);
		return;
	}
	csd_print_u128(high / billion, upper / billion << 32 | lower / billion);
	csd_print_padded(lower % billion, 9);
}

/* Prints it exactly, with as many places as the term that had the most. */
CSD_SHARED void csd_print_sum(const struct csd_sum *sum)
{
	u64 high = sum->whole_high, low = sum->whole_low, fraction = sum->high, rest = sum->low;

	if (high >> 63) {
		csd_print("-");
		high = ~high;
		low = ~low;
		if (!csd_complement(&fraction, &rest))
			high += !++low;
	}
	csd_print_u128(high, low);
	if (sum->places)
		csd_print(".");
	for (u64 left = sum->places, width; left; left -= width, fraction = rest) {
		width = left < CSD_BASE_DIGITS ? left : CSD_BASE_DIGITS;
		csd_print_padded(fraction / csd_power_of_ten(CSD_BASE_DIGITS - width), width);
	}
}

static inline void csd_print_decimal(const struct csd_decimal *value)
{
	struct csd_sum sum = csd_sum_of(value);

	csd_print_sum(&sum);
}

/*
 * CSV
 *
 * This is RFC 4180 with any one-byte separator, and with LF or CRLF after a row. Spaces may surround
 * a quoted field. A quote inside a field that does not start with one is an ordinary byte.
 */

/* In place of a separator: fields are split at runs of spaces and tabs, and are never quoted. */
#define CSD_BLANKS 256

struct csd_field {
	const u8 *text; /* without the quotes around it; null if the row has no such field */
	u64 size;
	u64 is_escaped; /* @text holds quotes that csd_field_copy() would remove */
};

/* Reads whole rows. Only @row, the start of the present row, is for its user. */
struct csd_csv {
	const u8 *row, *next, *line_end, *end;
	const u8 *quote; /* the first at or after @row, or @end */
	u64 separator, has_field, is_lenient;
};

/* Returns the first @byte in a range, or @end. */
static inline const u8 *csd_seek(const u8 *start, const u8 *end, u64 byte)
{
	s64 found = csd_find_byte(start, end - start, byte);

	return found < 0 ? end : start + found;
}

/* Returns the quote that closes the one at @quote, or @end. */
static inline const u8 *csd_closing_quote(const u8 *quote, const u8 *end, u64 *is_escaped)
{
	for (;; quote++) {
		quote = csd_seek(quote + 1, end, '"');
		if (end - quote < 2 || quote[1] != '"')
			return quote;
		*is_escaped = 1;
	}
}

/* What csd_record_end() returns for rows with this separator. */
CSD_SHARED s64 csd_csv_record_end(u64 separator, const u8 *data, u64 size, u64 least)
{
	const u8 *end = data + size, *line_end = csd_seek(data + least, end, '\n');
	const u8 *next = separator == CSD_BLANKS ? line_end : data;
	u64 is_escaped;

	while ((next = csd_seek(next, line_end, '"')) < line_end) {
		const u8 *start = next;

		while (start > data && start[-1] == ' ' && separator != ' ')
			start--;
		if (start == data || start[-1] == separator || start[-1] == '\n')
			next = csd_closing_quote(next, end, &is_escaped);
		if (next++ == end)
			return -1;
		if (next > line_end)
			line_end = csd_seek(next, end, '\n');
	}
	return line_end == end ? -1 : line_end + 1 - data;
}

static inline void csd_csv_open(struct csd_csv *csv, u64 separator, const u8 *data, u64 size)
{
	*csv = (struct csd_csv){ .next = data, .end = data + size, .separator = separator };
	csv->quote = separator == CSD_BLANKS ? csv->end : csd_seek(data, csv->end, '"');
}

CSD_SHARED void csd_fail_at_quote(const u8 *quote, const u8 *end)
{
	struct csd_message message;

	message.size = 0;
	csd_append_literal(&message, "a quoted field is not closed where it ends: ");
	end = csd_seek(quote, end - quote < 60 ? end : quote + 60, '\n');
	csd_append(&message, quote, end - quote);
	csd_fail_with(message.text, message.size);
}

/* Reads the field that @quote opens, and returns its separator or the end of its line. */
CSD_SHARED const u8 *csd_csv_quoted(struct csd_csv *csv, const u8 *quote, struct csd_field *field)
{
	const u8 *close = csd_closing_quote(quote, csv->end, &field->is_escaped), *stop, *last;
	int spans_lines = close >= csv->line_end;

	if (spans_lines)
		csv->line_end = csd_seek(close, csv->end, '\n');
	stop = close + (close < csv->end);
	if (stop < csv->line_end && *stop != csv->separator)
		stop = csd_seek(stop, csv->line_end, csv->separator);
	for (last = stop - 1; last > close && csd_is_blank(*last);)
		last--;
	/* A stray quote would otherwise hide all the rows up to the next one. */
	if (spans_lines && last != close && !csv->is_lenient)
		csd_fail_at_quote(quote, csv->end);
	field->text = quote + 1;
	field->size = (last > close ? last + 1 : close) - field->text;
	field->is_escaped |= last > close;
	return stop;
}

/* Reads the row's next field. Returns 0 if it has no more. Ends the job if a quote is left open. */
static inline int csd_csv_field(struct csd_csv *csv, struct csd_field *field)
{
	const u8 *start = csv->next, *end = csv->line_end, *stop = start;

	if (!csv->has_field)
		return 0;
	field->is_escaped = 0;
	if (csv->separator == CSD_BLANKS) {
		while (start < end && csd_is_blank(*start))
			start++;
		for (stop = start; stop < end && !csd_is_blank(*stop);)
			stop++;
		field->text = start;
		field->size = stop - start;
	} else {
		while (csv->quote < end && stop < end && *stop == ' ' && csv->separator != ' ')
			stop++;
		if (csv->quote < end && stop < end && *stop == '"') {
			stop = csd_csv_quoted(csv, stop, field);
		} else {
			stop = csd_seek(start, end, csv->separator);
			field->text = start;
			field->size = stop - start - (stop == end && stop > start && stop[-1] == '\r');
		}
	}
	csv->next = stop + 1;
	csv->has_field = stop < csv->line_end;
	return field->size || csv->separator != CSD_BLANKS;
}

/* Moves to the next row, or at first to the first. Returns 0 if there is none. */
static inline int csd_csv_row(struct csd_csv *csv)
{
	if (csv->has_field) {
		struct csd_field field;

		if (csv->quote >= csv->line_end)
			csv->next = csv->line_end + 1;
		else
			while (csd_csv_field(csv, &field))
				;
	}
	csv->row = csv->next;
	csv->has_field = csv->row < csv->end;
	if (!csv->has_field)
		return 0;
	csv->line_end = csd_seek(csv->row, csv->end, '\n');
	if (csv->quote < csv->row)
		csv->quote = csd_seek(csv->row, csv->end, '"');
	return 1;
}

/* Writes the text that a field stands for, which is at most its size, and returns its length. */
CSD_SHARED u64 csd_field_copy(const struct csd_field *field, u8 *to)
{
	const u8 *next = field->text, *end = next + field->size;
	u64 size = 0, is_quoted = field->is_escaped;

	while (next < end) {
		const u8 *stop = is_quoted ? csd_seek(next, end, '"') : end;

		is_quoted = end - stop > 1 && stop[1] == '"';
		csd_memmove(to + size, next, stop - next + is_quoted);
		size += stop - next + is_quoted;
		next = stop + 1 + is_quoted;
	}
	return size;
}

/*
 * Prints text as a field of comma-separated CSV, in quotes if it needs them.
 *
 * A spreadsheet would run text such as =1+2 as a formula. So unless it is a number or one byte, text
 * that starts with one of = + - @ TAB CR gets a ' in front, and then this returns 1. Text that has
 * only 's before such a start gets one too, so that the change can be undone.
 */
CSD_SHARED int csd_print_field(const u8 *text, u64 size)
{
	const u8 *end = text + size, *first = text;
	int is_quoted = 0, is_formula;
	struct csd_decimal number;

	while (first < end && *first == '\'')
		first++;
	is_formula = end - first > 1 && csd_find_byte("=+-@\t\r", 6, *first) >= 0 &&
		     !csd_parse_decimal(first, end - first, &number);
	for (const char *special = ",\"\r\n"; *special && !is_quoted; special++)
		is_quoted = csd_find_byte(text, size, *special) >= 0;
	if (is_quoted)
		csd_print("\"");
	if (is_formula)
		csd_print("'");
	for (const u8 *quote; is_quoted && (quote = csd_seek(text, end, '"')) < end; text = quote + 1) {
		csd_output(text, quote - text);
		csd_print("\"\"");
	}
	csd_output(text, end - text);
	if (is_quoted)
		csd_print("\"");
	return is_formula;
}

/*
 * Tables
 *
 * A table is CSV whose columns the command line chooses: first the columns, each by its number from
 * 1 or by its name in each file's header, and then an optional separator. Keep a struct csd_table in
 * the state, and name it in CSD_TABLE. Call csd_table_start() in csd_start(), csd_table_merge() in
 * csd_merge() and csd_table_warn() in csd_finish().
 */

#define CSD_TABLE_COLUMNS	8
/* A header may follow a title. It is looked for in this many rows. */
#define CSD_HEADER_ROWS		32

/* What a sample shows. The later ones explain more. */
enum { CSD_NO_SAMPLE, CSD_SAMPLE_HEADING, CSD_SAMPLE_ROW, CSD_SAMPLE_VALUE };

struct csd_table {
	u64 separator;
	u64 count, last, columns[CSD_TABLE_COLUMNS];
	u64 named; /* a bit for each column that was given by name */
	u64 heading; /* the offset of the file's header, or with no names of its first row */
	u64 rows; /* all rows, with headers and blank ones */
	u64 numbers, unreadable; /* values that csd_table_number() read, and could not read */
	u64 sample_kind, sample_size;
	u8 sample[64];
};

/* Reads the rows of one chunk. @fields has the chosen columns of the present row. */
struct csd_rows {
	struct csd_field fields[CSD_TABLE_COLUMNS];
	struct csd_csv csv;
	const u8 *body; /* a row that starts before this is a heading */
};

/* Takes @count columns and a separator from the arguments. A column that is not given is 1. */
CSD_SHARED void csd_table_start(struct csd_table *table, u64 count)
{
	u64 size;
	const u8 *word = csd_argument(count, &size);

	if (count > CSD_TABLE_COLUMNS)
		csd_fail("a table can choose at most 8 columns");
	if (!word)
		table->separator = CSD_BLANKS;
	else if (size == 2 && word[0] == '\\' && word[1] == 't')
		table->separator = '\t';
	else if (size == 1 && *word != '"' && *word != '\n' && *word != '\r')
		table->separator = *word;
	else
		csd_fail("the separator must be one byte or \\t, and not a quote or a line break");
	for (; table->count < count; table->count++) {
		s64 column = 1;

		word = csd_argument(table->count, &size);
		if (word && !csd_parse_s64(word, size, &column))
			table->named |= 1 << table->count;
		else if (column < 1)
			csd_fail("a column's number must be 1 or more");
		table->columns[table->count] = column;
	}
}

/* Whether a field of a header, without the blanks around it, is the argument with this index. */
CSD_SHARED int csd_field_is_argument(const struct csd_field *field, u64 index)
{
	u64 size = field->size, name_size;
	const u8 *text = field->text, *name = csd_argument(index, &name_size);
	u8 plain[256];

	if (field->is_escaped && size <= sizeof(plain)) {
		size = csd_field_copy(field, plain);
		text = plain;
	}
	while (size > name_size && csd_is_blank(text[size - 1]))
		size--;
	for (; size > name_size && csd_is_blank(*text); size--)
		text++;
	return size == name_size && !csd_memcmp(text, name, size);
}

/* Looks for the named columns in one row, and returns a bit for each that it lacks. */
CSD_SHARED u64 csd_table_match(struct csd_table *table, const u8 *row, u64 size, u64 is_guess)
{
	u64 missing = table->named, twice = 0, column = 0;
	struct csd_field field;
	struct csd_csv csv;

	csd_csv_open(&csv, table->separator, row, size);
	csv.is_lenient = 1;
	csd_csv_row(&csv);
	while (csd_csv_field(&csv, &field)) {
		column++;
		for (u64 i = 0; i < table->count; i++) {
			if (table->named >> i & 1 && csd_field_is_argument(&field, i)) {
				twice |= ~missing >> i & 1;
				missing &= ~(1 << i);
				table->columns[i] = column;
			}
		}
	}
	/* A row with one field says nothing for a separator. */
	if (is_guess && column < 2)
		return table->named;
	if (twice && !missing)
		csd_fail("the header has that name twice; give the column's number instead");
	return missing;
}

CSD_SHARED void csd_fail_without_column(u64 missing, const u8 *row, const u8 *end)
{
	struct csd_message message;
	u64 index = 0, size;
	const u8 *name;

	while (!(missing >> index & 1))
		index++;
	name = csd_argument(index, &size);
	message.size = 0;
	csd_append_literal(&message, "the header has no column named \"");
	csd_append(&message, name, size);
	csd_append_literal(&message, "\" with this separator; the file starts with: ");
	csd_append(&message, row, csd_seek(row, end, '\n') - row);
	csd_fail_with(message.text, message.size);
}

/*
 * Returns the offset in @data of the first row that has all the names, or CSD_MORE. With no separator
 * among the arguments, it takes the first of these that gives such a row: , ; TAB | blanks.
 */
CSD_SHARED s64 csd_table_find_names(struct csd_table *table, const u8 *data, u64 size, u64 is_last)
{
	static const u16 separators[] = { ',', ';', '\t', '|', CSD_BLANKS };
	u64 is_given = csd_argument_count() > table->count, missing = table->named;

	for (u64 i = 0; i < (is_given ? 1 : sizeof(separators) / sizeof(*separators)); i++) {
		if (!is_given)
			table->separator = separators[i];
		for (u64 row = 0, at = 0; row < CSD_HEADER_ROWS && (at < size || !is_last); row++) {
			s64 length = csd_csv_record_end(table->separator, data + at, size - at, 0);
			u64 lacks;

			if (length < 0 && !is_last)
				return CSD_MORE;
			if (length < 0)
				length = size - at;
			lacks = csd_table_match(table, data + at, length,
						!is_given && table->separator != CSD_BLANKS);
			if (!lacks)
				return at;
			if (lacks != table->named)
				missing = lacks;
			at += length;
		}
	}
	csd_fail_without_column(missing, data, data + size);
	return 0;
}

/* What csd_header() returns for a table. It skips only a byte-order mark. */
CSD_SHARED s64 csd_table_header(struct csd_table *table, const u8 *data, u64 size, u64 offset,
				u64 is_last)
{
	s64 mark = size >= 3 && !csd_memcmp(data, "\xef\xbb\xbf", 3) ? 3 : 0, header = 0;

	if (size >= 2 && (!csd_memcmp(data, "\xff\xfe", 2) || !csd_memcmp(data, "\xfe\xff", 2)))
		csd_fail("the file is UTF-16; convert it with iconv -f UTF-16 -t UTF-8");
	if (csd_find_byte(data, size, '\n') < 0 && csd_find_byte(data, size - 1, '\r') >= 0) {
		if (!is_last)
			return CSD_MORE;
		csd_fail("the file's lines end with CR alone; convert it with tr '\\r' '\\n'");
	}
	if (table->named)
		header = csd_table_find_names(table, data + mark, size - mark, is_last);
	if (header == CSD_MORE)
		return CSD_MORE;
	table->heading = offset + mark + header;
	table->last = 0;
	for (u64 i = 0; i < table->count; i++)
		if (table->columns[i] > table->last)
			table->last = table->columns[i];
	return mark;
}

/* Takes the arguments of csd_chunk(). */
static inline void csd_table_open(const struct csd_table *table, struct csd_rows *rows,
				  const u8 *data, u64 size, u64 offset)
{
	csd_csv_open(&rows->csv, table->separator, data, size);
	rows->body = table->heading < offset ? data : data + (table->heading - offset) + 1;
}

/* Moves to the next row, past any header that names were found in. Returns 0 if there is none. */
static inline int csd_table_row(struct csd_table *table, struct csd_rows *rows)
{
	struct csd_field field;
	u64 column = 1;

	do {
		if (!csd_csv_row(&rows->csv))
			return 0;
		table->rows++;
	} while (rows->csv.row < rows->body && table->named);
	for (; column <= table->last && csd_csv_field(&rows->csv, &field); column++)
		for (u64 i = 0; i < table->count; i++)
			if (table->columns[i] == column)
				rows->fields[i] = field;
	for (u64 i = 0; column <= table->last && i < table->count; i++)
		if (table->columns[i] >= column)
			rows->fields[i] = (struct csd_field){};
	return 1;
}

CSD_SHARED void csd_table_sample(struct csd_table *table, u64 kind, const u8 *text, u64 size)
{
	while (size && csd_is_blank(text[size - 1]))
		size--;
	if (!size || kind <= table->sample_kind)
		return;
	table->sample_kind = kind;
	table->sample_size = size < sizeof(table->sample) ? size : sizeof(table->sample);
	csd_memmove(table->sample, text, table->sample_size);
}

/* Parses the chosen column with this index, from 0. If it returns 0, it has noted why. */
static inline int csd_table_number(struct csd_table *table, const struct csd_rows *rows, u64 index,
				   struct csd_decimal *value)
{
	const u8 *text = rows->fields[index].text, *row = rows->csv.row;
	u64 size = rows->fields[index].size;

	if (csd_parse_decimal(text, size, value)) {
		table->numbers++;
		return 1;
	}
	while (size && csd_is_blank(text[size - 1]))
		size--;
	if (!size) {
		if (table->sample_kind < CSD_SAMPLE_ROW)
			csd_table_sample(table, CSD_SAMPLE_ROW, row, rows->csv.line_end - row);
	} else if (row < rows->body) {
		csd_table_sample(table, CSD_SAMPLE_HEADING, text, size);
	} else if (!table->unreadable++) {
		csd_table_sample(table, CSD_SAMPLE_VALUE, text, size);
	}
	return 0;
}

static inline void csd_table_merge(struct csd_table *total, const struct csd_table *part)
{
	total->rows += part->rows;
	total->numbers += part->numbers;
	total->unreadable += part->unreadable;
	csd_table_sample(total, part->sample_kind, part->sample, part->sample_size);
}

/* Warns if csd_table_number() read nothing, or met text that is no number, and shows a sample. */
CSD_SHARED void csd_table_warn(const struct csd_table *table)
{
	struct csd_message message;

	message.size = 0;
	if (table->rows && !table->numbers) {
		csd_append_literal(&message, "no number could be read in that column");
	} else if (table->unreadable) {
		csd_append_literal(&message, "skipped ");
		csd_append_u64(&message, table->unreadable);
		csd_append_literal(&message, " of the values, which could not be read as numbers");
	} else {
		return;
	}
	if (table->sample_kind == CSD_SAMPLE_ROW)
		csd_append_literal(&message, "; check the separator: it is empty in the row \"");
	else if (table->sample_kind)
		csd_append_literal(&message, "; a number looks like -1234.5, and one value is \"");
	if (table->sample_kind) {
		csd_append(&message, table->sample, table->sample_size);
		csd_append_literal(&message, "\"");
	}
	csd_warn(&message);
}

/*
 * The map
 *
 * A chunk appends its entries to its output, so only those go to the host, which merges them. The
 * index to them is on the heap. It may forget a key, since the host merges a second entry as well.
 */

#define CSD_MAP_SLOTS		(1 << 19)
#define CSD_MAP_PROBES		8
#define CSD_MAP_ESCAPED_BYTES	(1 << 20)

extern const u64 csd_value_size;

struct csd_map {
	u8 *entries, *zeros;
	u32 slots[CSD_MAP_SLOTS]; /* the offset of a key in @entries, or 0 */
	u8 key[CSD_MAP_ESCAPED_BYTES];
};

/* Call it once in csd_chunk(). It takes 3 MiB of the heap, and the size of a value. */
static inline struct csd_map *csd_map_open(void)
{
	struct csd_map *map = csd_alloc(sizeof(*map) + csd_value_size);

	if (!map || csd_range(4))
		csd_fail("only csd_chunk can open the map, once, and with 3 MiB of the heap free");
	map->entries = csd_range(3);
	map->zeros = (u8 *)(map + 1);
	return map;
}

/* Returns this chunk's value for a key, which starts as zeros. Use it before the next call. */
static inline void *csd_map_value(struct csd_map *map, const void *key, u64 size)
{
	/* An entry is the value, the key's length and its complement, and the key. */
	u64 hash = csd_crc32c(0, key, size), lengths = ~size << 32 | size;
	u32 *slot;

	for (u64 probe = 0; probe < CSD_MAP_PROBES; probe++) {
		u8 *known;

		slot = &map->slots[(hash + probe) % CSD_MAP_SLOTS];
		if (!*slot)
			break;
		known = map->entries + *slot;
		if (((u64 *)known)[-1] == lengths && !csd_memcmp(known, key, size))
			return known - sizeof(lengths) - csd_value_size;
	}
	csd_output(map->zeros, csd_value_size);
	*slot = csd_output(&lengths, sizeof(lengths));
	csd_output(key, size);
	return map->entries + *slot - sizeof(lengths) - csd_value_size;
}

/* The same for the text that a field stands for. */
static inline void *csd_map_field(struct csd_map *map, const struct csd_field *field)
{
	const u8 *key = field->text;
	u64 size = field->size;

	if (field->is_escaped) {
		if (size > sizeof(map->key))
			csd_fail("a key that holds quotes is longer than the limit of 1 MiB");
		size = csd_field_copy(field, map->key);
		key = map->key;
	}
	return csd_map_value(map, key, size);
}

#endif /* NVME_CSD_BPF_H */
