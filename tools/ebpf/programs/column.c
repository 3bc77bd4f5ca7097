// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * usage: csdctl run column FILE [COLUMN [SEPARATOR]]
 *
 * Prints the minimum, maximum, exact sum and count of the numbers in one column of a table. COLUMN
 * is a number from 1, or a name in the header. A row that has no number there is counted as skipped.
 */
#include <nvme_csd_bpf.h>

struct state {
	struct csd_summary summary;
	struct csd_table table;
};

CSD_STATE(struct state);
CSD_TABLE(struct state, table);

void csd_start(struct state *state)
{
	if (csd_argument_count() > 2)
		csd_fail("takes a column's number or name after FILE, and then a separator");
	csd_table_start(&state->table, 1);
}

void csd_chunk(struct state *state, const u8 *data, u64 size, u64 offset)
{
	struct csd_decimal value;
	struct csd_rows rows;

	csd_table_open(&state->table, &rows, data, size, offset);
	while (csd_table_row(&state->table, &rows))
		if (csd_table_number(&state->table, &rows, 0, &value))
			csd_summary_add(&state->summary, &value);
}

void csd_merge(struct state *total, const struct state *part)
{
	csd_summary_merge(&total->summary, &part->summary);
	csd_table_merge(&total->table, &part->table);
}

void csd_finish(struct state *state)
{
	const struct csd_summary *summary = &state->summary;

	if (summary->count) {
		csd_print("min ");
		csd_print_decimal(&summary->min);
		csd_print("\nmax ");
		csd_print_decimal(&summary->max);
		csd_print("\n");
	}
	csd_print("sum ");
	csd_print_sum(&summary->sum);
	csd_print("\ncount ");
	csd_print_u64(summary->count);
	csd_print("\nskipped ");
	csd_print_u64(state->table.rows - summary->count);
	csd_print("\n");
	csd_table_warn(&state->table);
}
