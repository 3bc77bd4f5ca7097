// SPDX-License-Identifier: GPL-2.0
/* The module parameter that is a string, which Rust's module! cannot declare. */

#include <linux/module.h>

#include "shim.h"

static char *shared_memory = "";
module_param(shared_memory, charp, 0444);
MODULE_PARM_DESC(shared_memory,
		 "This host's part of each shared memory namespace: SERIAL:OFFSET:LENGTH[,...]");

/* It is read-only, so it stays the same from before the module starts until after it has ended. */
const char *csd_shared_memory(void)
{
	return shared_memory;
}
