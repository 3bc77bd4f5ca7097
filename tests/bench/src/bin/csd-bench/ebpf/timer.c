// SPDX-License-Identifier: MIT OR Apache-2.0
// usage: timer CALLS <CHUNK
//
// Prints the seconds of each call of csd_chunk(), and then how many spaces it has counted.
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

void csd_chunk(void *state, const void *data, unsigned long long size, unsigned long long offset);

static unsigned long long chunk[(4 << 20) / 8], counts[256];

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

int main(int argc, char **argv)
{
	size_t size = fread(chunk, 1, sizeof(chunk), stdin);

	for (int calls = atoi(argv[1]); calls; calls--) {
		double start = now();

		csd_chunk(counts, chunk, size, 0);
		printf("%.9f\n", now() - start);
	}
	printf("%llu\n", counts[' ']);
}
