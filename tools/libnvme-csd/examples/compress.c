// SPDX-License-Identifier: MIT OR Apache-2.0
// cc compress.c $(pkg-config --cflags --libs nvme-csd) -o compress && ./compress log.gz <log
#include <nvme-csd/job.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	struct csd_job *job = csd_job_new(CSD_COMPRESS);

	csd_job_input_fd(job, 0);
	csd_job_output_path(job, argc > 1 ? argv[1] : "out.gz");
	int error = csd_job_run(job);
	if (*csd_job_message(job))
		fprintf(stderr, "%s\n", csd_job_message(job));
	csd_job_free(job);
	return error != 0;
}
