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
 * Only the state is kept between these calls. A pointer stored in it is not valid in a later call.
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

/* Gives the program a state, of at most 1 MiB. Without one, STATE is void. */
#define CSD_STATE(type)							\
	void csd_start(type *state);					\
	void csd_chunk(type *state, const u8 *data, u64 size, u64 offset);	\
	void csd_merge(type *total, const type *part);			\
	void csd_finish(type *state);					\
	const u64 csd_state_size = sizeof(type)

/*
 * With one of these, csd_chunk() gets only whole records. The exception is the file's last record,
 * which may lack its delimiter or be short.
 */
#define CSD_RECORD_DELIMITER(byte)	const u64 csd_record_delimiter = (u8)(byte)
#define CSD_RECORD_SIZE(bytes)		const u64 csd_record_size = (bytes)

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

#endif /* NVME_CSD_BPF_H */
