// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * Prints a file's CRC-32, as a device computes it. It needs only the uAPI header.
 *
 *	cc -o crc32 crc32.c && ./crc32 /dev/nvme-csd0 FILE
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/nvme_csd.h>

#define CRC32_PROGRAM	0x0243534400000004ULL
#define CHUNK_BYTES	(1 << 20)

/* Loads a part of the file, and carries @crc on over it. */
static uint32_t add_part(int node, uint32_t file, off_t position, struct nvme_csd_operand part,
			 uint32_t crc)
{
	/* The program is given a rounded range, so its parameter block has the exact length. */
	uint8_t length[4] = { part.length, part.length >> 8, part.length >> 16, part.length >> 24 };
	struct nvme_csd_op ops[2] = { {
		.opcode = NVME_CSD_OP_LOAD_FILE,
		.flags = NVME_CSD_F_LINK,
		.operands = (uintptr_t)&part,
		.nr_operands = 1,
		.file = file,
		.position = position,
	}, {
		.opcode = NVME_CSD_OP_EXECUTE,
		.operands = (uintptr_t)&part,
		.nr_operands = 1,
		.program = CRC32_PROGRAM,
		.cparam1 = crc,
		.params = (uintptr_t)length,
		.params_len = sizeof(length),
	} };
	struct nvme_csd_submit submit = { .ops = (uintptr_t)ops, .count = 2 };
	struct nvme_csd_completion done[2];
	struct nvme_csd_reap reap = {
		.completions = (uintptr_t)done,
		.capacity = 2,
		.min = 2,
		.timeout_ms = NVME_CSD_WAIT_FOREVER,
	};

	if (ioctl(node, NVME_CSD_IOC_SUBMIT, &submit) < 0)
		err(1, "submit");
	while (ioctl(node, NVME_CSD_IOC_REAP, &reap) < 0)
		if (errno != EINTR)
			err(1, "reap");
	for (int i = 0; i < 2; i++)
		if (done[i].outcome != NVME_CSD_DONE)
			errx(1, "operation %d failed: outcome %u, errno %u, status %#x", i,
			     done[i].outcome, done[i].error, done[i].status);
	return done[1].result;
}

int main(int argc, char **argv)
{
	struct nvme_csd_alloc alloc = { .size = CHUNK_BYTES };
	struct nvme_csd_file file = { 0 };
	uint32_t crc = 0;
	off_t size;
	int node;

	if (argc != 3)
		errx(2, "usage: crc32 NODE FILE");
	node = open(argv[1], O_RDWR);
	if (node < 0 || ioctl(node, NVME_CSD_IOC_ALLOC, &alloc) < 0)
		err(1, "%s", argv[1]);
	file.fd = open(argv[2], O_RDONLY);
	if (file.fd < 0 || ioctl(node, NVME_CSD_IOC_ADD_FILE, &file) < 0)
		err(1, "%s", argv[2]);
	size = lseek(file.fd, 0, SEEK_END);
	if (size < 0)
		err(1, "%s", argv[2]);

	for (off_t position = 0; position < size; position += CHUNK_BYTES) {
		struct nvme_csd_operand part = {
			.buffer = alloc.buffer,
			.length = size - position < CHUNK_BYTES ? size - position : CHUNK_BYTES,
		};

		crc = add_part(node, file.file, position, part, crc);
	}
	printf("%08x %s\n", crc, file.path == NVME_CSD_PATH_P2P ? "p2p" : "host-memory");
	return 0;
}
