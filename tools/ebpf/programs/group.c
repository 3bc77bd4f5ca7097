// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * usage: csdctl run group FILE KEY VALUE [SEPARATOR]
 *
 * Prints key,count,sum,min,max for each text in the column KEY of a table, over the numbers in the
 * column VALUE, as CSV sorted by key. A column is a number from 1, or a name in the header.
 */
#include <nvme_csd_bpf.h>

enum { KEY, VALUE, COLUMNS };

struct state {
	struct csd_table table;
	u64 formulas; /* keys that were printed with a ' in front */
};

CSD_STATE(struct state);
CSD_TABLE(struct state, table);
CSD_MAP(struct state, struct csd_summary);

void csd_start(struct state *state)
{
	if (csd_argument_count() < COLUMNS || csd_argument_count() > COLUMNS + 1)
		csd_fail("takes the columns of the key and of the value after FILE, and then a separator");
	csd_table_start(&state->table, COLUMNS);
}

void csd_chunk(struct state *state, const u8 *data, u64 size, u64 offset)
{
	struct csd_map *map = csd_map_open();
	struct csd_decimal value;
	struct csd_rows rows;

	csd_table_open(&state->table, &rows, data, size, offset);
	while (csd_table_row(&state->table, &rows))
		if (csd_table_number(&state->table, &rows, VALUE, &value))
			csd_summary_add(csd_map_field(map, &rows.fields[KEY]), &value);
}

void csd_merge(struct state *total, const struct state *part)
{
	csd_table_merge(&total->table, &part->table);
}

void csd_merge_value(struct csd_summary *total, const struct csd_summary *part)
{
	csd_summary_merge(total, part);
}

void csd_finish_key(struct state *state, const struct csd_summary *value, const u8 *key, u64 size)
{
	state->formulas += csd_print_field(key, size);
	csd_print(",");
	csd_print_u64(value->count);
	csd_print(",");
	csd_print_sum(&value->sum);
	csd_print(",");
	csd_print_decimal(&value->min);
	csd_print(",");
	csd_print_decimal(&value->max);
	csd_print("\n");
}

void csd_finish(struct state *state)
{
	struct csd_message message;

	csd_table_warn(&state->table);
	if (!state->formulas)
		return;
	message.size = 0;
	csd_append_literal(&message, "put a ' before ");
	csd_append_u64(&message, state->formulas);
	csd_append_literal(&message, " of the keys, which a spreadsheet would take for formulas");
	csd_warn(&message);
}
