// SPDX-License-Identifier: MIT OR Apache-2.0
/*
 * The library as a C program meets it. Run it in an empty folder. It uses whatever device there is.
 * With names as arguments, it runs only those tests.
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <nvme-csd/job.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) do { \
	if (!(condition)) { \
		fprintf(stderr, "jobs.c:%d: not true: %s\n", __LINE__, #condition); \
		exit(1); \
	} \
} while (0)

/* More than one chunk. */
static char text[(5 << 20) + 3];

/* Runs the job, expects this result and these words in its message, and frees it. */
#define EXPECT(job, result, words) expect(job, result, words, __LINE__)
static void expect(struct csd_job *job, int result, const char *words, int line)
{
	int got = csd_job_run(job);

	if (got == -EALREADY)
		got = csd_job_wait(job, -1);
	if (got != result || !strstr(csd_job_message(job), words)) {
		fprintf(stderr, "jobs.c:%d: got %d, %s\n", line, got, csd_job_message(job));
		exit(1);
	}
	csd_job_free(job);
}

static int shell(const char *script)
{
	return system(script) == 0;
}

static int create(const char *name)
{
	int fd = open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);

	CHECK(fd >= 0);
	return fd;
}

static struct csd_job *between(int operation, int in, int out)
{
	struct csd_job *job = csd_job_new(operation);

	csd_job_input_fd(job, in);
	csd_job_output_fd(job, out);
	return job;
}

static struct csd_job *from_memory(int operation, const void *data, size_t size)
{
	struct csd_job *job = csd_job_new(operation);

	csd_job_input_memory(job, data, size);
	return job;
}

static int holds_text(struct csd_job *job, size_t length)
{
	size_t size;
	const void *data = csd_job_data(job, 0, &size);

	return data && size == length && !memcmp(data, text, size);
}

static int open_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	int count = 0;

	while (readdir(folder))
		count++;
	closedir(folder);
	return count;
}

/* The job has read all that is in the pipe, or has written some. */
static void wait_until_pipe_is(int fd, int empty)
{
	int bytes;

	while (ioctl(fd, FIONREAD, &bytes) == 0 && (bytes == 0) != empty)
		usleep(1000);
}

static void stock_tools_read_each_format_and_offsets_stay(void)
{
	const char *checks[] = { "gzip -dc <out | cmp - text", "zstd -dc <out | cmp - text", "lz4 -dc <out | cmp - text" };

	for (int format = CSD_GZIP; format <= CSD_LZ4; format++) {
		int in = open("text", O_RDONLY), out = create("out");
		struct csd_job *job = between(CSD_COMPRESS, in, out);
		struct stat written;

		CHECK(lseek(in, 77, SEEK_SET) == 77);
		csd_job_set(job, CSD_OPT_LEVEL, 1);
		csd_job_set(job, CSD_OPT_FORMAT, format);
		CHECK(csd_job_run(job) == 0 && shell(checks[format - 1]) && !fstat(out, &written));
		CHECK(csd_job_info(job, CSD_INFO_BYTES_IN) == sizeof(text));
		CHECK(csd_job_info(job, CSD_INFO_PROGRESS) == sizeof(text));
		CHECK(csd_job_info(job, CSD_INFO_BYTES_OUT) == written.st_size);
		CHECK(csd_job_info(job, CSD_INFO_RETRIES) == 0);
		CHECK((csd_job_info(job, CSD_INFO_PATH) == CSD_PATH_P2P) == !*csd_job_message(job));
		CHECK(lseek(in, 0, SEEK_CUR) == 77 && lseek(out, 0, SEEK_CUR) == 0);
		CHECK(!close(in) && !close(out));
		csd_job_free(job);
	}
}

static void an_output_is_replaced_only_by_force_and_a_failure_leaves_no_file(void)
{
	struct csd_job *job = from_memory(CSD_COPY, "new", 3);

	CHECK(shell("printf old >out"));
	csd_job_output_path(job, "out");
	EXPECT(job, -EEXIST, "out: already exists; use CSD_FORCE");
	job = from_memory(CSD_COPY, "new", 3);
	csd_job_output_path(job, "out");
	csd_job_set(job, CSD_OPT_FLAGS, CSD_FORCE | CSD_READ_BACK);
	EXPECT(job, 0, "");
	CHECK(shell("test $(cat out) = new && gzip -1 <text | head -c 9999 >cut.gz"));
	job = csd_job_new(CSD_DECOMPRESS);
	csd_job_input_path(job, "cut.gz");
	csd_job_output_path(job, "cut");
	EXPECT(job, -EBADMSG, "cut.gz: is cut off");
	CHECK(access("cut", F_OK) < 0);
}

static void ranges_leave_the_rest_alone(void)
{
	int in = open("text", O_RDONLY), out = create("out");
	struct csd_job *job = csd_job_new(CSD_COPY);
	char got[9] = "", words[64];

	CHECK(write(out, "........", 8) == 8);
	csd_job_input_range(job, in, 1, 3);
	csd_job_output_range(job, out, 2, 3);
	EXPECT(job, 0, "");
	CHECK(pread(out, got, 8, 0) == 8 && !strcmp(got, "..ine..."));
	job = csd_job_new(CSD_HASH);
	csd_job_input_range(job, in, 1, UINT64_MAX);
	sprintf(words, "descriptor %d: has no bytes", in);
	EXPECT(job, -EINVAL, words);
	CHECK(!close(in) && !close(out));
}

static void misuse_is_refused_and_ends_the_job(void)
{
	const struct { int operation, option; uint64_t value; const char *words; } wrong[] = {
		{ CSD_COPY, 99, 0, "no option 99" },
		{ CSD_COPY, CSD_OPT_FLAGS, CSD_NO_VERIFY, "CSD_OPT_FLAGS" },
		{ CSD_COMPRESS, CSD_OPT_FLAGS, 1ull << 40, "CSD_OPT_FLAGS" },
		{ CSD_COPY, CSD_OPT_LEVEL, 1, "CSD_COPY does not take 1 for CSD_OPT_LEVEL" },
		{ CSD_COMPRESS, CSD_OPT_LEVEL, 257, "CSD_OPT_LEVEL" },
		{ CSD_COMPRESS, CSD_OPT_FORMAT, 0, "CSD_OPT_FORMAT" },
		{ CSD_HASH, CSD_OPT_ALGORITHM, 3, "CSD_OPT_ALGORITHM" },
		{ CSD_HASH, CSD_OPT_DEPTH, 65, "CSD_OPT_DEPTH" },
		{ CSD_HASH, CSD_OPT_REQUIRE, UINT64_MAX, "CSD_OPT_REQUIRE" },
		{ CSD_EC_ENCODE, CSD_OPT_PARITY_SHARDS, 64, "CSD_OPT_PARITY_SHARDS" },
	};
	struct csd_job *job;
	size_t size = 1;

	for (size_t i = 0; i < sizeof(wrong) / sizeof(*wrong); i++) {
		job = csd_job_new(wrong[i].operation);
		CHECK(csd_job_set(job, wrong[i].option, wrong[i].value) == -EINVAL);
		CHECK(csd_job_output_memory(job) == -EINVAL);
		EXPECT(job, -EINVAL, wrong[i].words);
	}
	for (int operation = CSD_COMPRESS; operation <= CSD_EC_DECODE; operation++)
		EXPECT(csd_job_new(operation), -EINVAL, "CSD_");
	CHECK(!csd_job_new(0) && errno == EINVAL);
	CHECK(csd_job_input_fd(NULL, 0) == -EINVAL && !csd_job_data(NULL, 0, &size) && size == 0);
	EXPECT(NULL, -EINVAL, "NULL");
	EXPECT(between(CSD_COPY, -1, 1), -EBADF, "descriptor -1");
	EXPECT(from_memory(CSD_HASH, NULL, 1), -EINVAL, "NULL");

	job = from_memory(CSD_HASH, NULL, 0);
	CHECK(csd_job_wait(job, -1) == -EINVAL && csd_job_info(job, CSD_INFO_PATH) == -EINPROGRESS);
	CHECK(csd_job_run(job) == 0 && csd_job_run(job) == -EALREADY && csd_job_info(job, 99) == -EINVAL);
	CHECK(csd_job_output_memory(job) == -EALREADY && !csd_job_data(job, 1, NULL));
	EXPECT(job, 0, "");

	job = from_memory(CSD_HASH, "", 0);
	csd_job_use_device(job, "/dev/null");
	EXPECT(job, -ENODEV, "/dev/null");
	job = from_memory(CSD_HASH, "x", 1);
	csd_job_set(job, CSD_OPT_REQUIRE, CSD_PATH_P2P);
	EXPECT(job, -ENODEV, "the required path");
	job = from_memory(CSD_COMPRESS, "", 0);
	csd_job_set(job, CSD_OPT_LEVEL, 10);
	csd_job_output_memory(job);
	EXPECT(job, -EINVAL, "choose 1 to 9");
}

static void jobs_in_a_pipeline_complete_through_their_descriptors(void)
{
	struct csd_job *pack = from_memory(CSD_COMPRESS, text, sizeof(text)), *unpack = csd_job_new(CSD_DECOMPRESS);
	struct pollfd ended = { .events = POLLIN };
	int ends[2];

	CHECK(!pipe2(ends, O_NONBLOCK));
	csd_job_set(pack, CSD_OPT_LEVEL, 1);
	csd_job_output_fd(pack, ends[1]);
	csd_job_input_fd(unpack, ends[0]);
	csd_job_output_memory(unpack);
	CHECK(!close(ends[0]) && !close(ends[1]));
	ended.fd = csd_job_start(unpack);
	CHECK(ended.fd >= 0 && poll(&ended, 1, 20) == 0 && csd_job_wait(unpack, 1) == -EINPROGRESS);
	CHECK(csd_job_start(pack) >= 0 && poll(&ended, 1, -1) == 1);
	CHECK(csd_job_wait(unpack, 0) == 0 && poll(&ended, 1, 0) == 1 && holds_text(unpack, sizeof(text)));
	EXPECT(pack, 0, "");
	EXPECT(unpack, 0, "");
}

static void a_cancelled_job_publishes_nothing_and_lets_go_of_its_streams(void)
{
	struct csd_job *job = csd_job_new(CSD_COMPRESS);
	int ends[2];
	char byte;

	CHECK(!pipe(ends) && write(ends[1], "start", 5) == 5);
	csd_job_input_fd(job, ends[0]);
	csd_job_output_path(job, "never");
	CHECK(csd_job_start(job) >= 0);
	wait_until_pipe_is(ends[0], 1);
	CHECK(csd_job_cancel(job) == 0);
	EXPECT(job, -ECANCELED, "cancelled");
	CHECK(access("never", F_OK) < 0);
	CHECK(write(ends[1], "x", 1) == 1 && !usleep(20000) && !fcntl(ends[0], F_SETFL, O_NONBLOCK));
	CHECK(read(ends[0], &byte, 1) == 1 && !close(ends[0]) && !close(ends[1]));

	/* Nobody reads these, so the jobs can never finish. */
	for (int named = 0; named < 2; named++) {
		if (named)
			CHECK(!mkfifo("fifo", 0600) && (ends[0] = open("fifo", O_RDWR)) >= 0 && (ends[1] = dup(ends[0])) >= 0);
		else
			CHECK(!pipe(ends));
		job = from_memory(CSD_COPY, text, sizeof(text));
		csd_job_output_fd(job, ends[1]);
		CHECK(csd_job_start(job) >= 0);
		wait_until_pipe_is(ends[0], 0);
		csd_job_free(job);
		CHECK(!close(ends[0]) && !close(ends[1]));
	}
}

static void a_long_job_on_a_file_can_be_cancelled(void)
{
	struct csd_job *job = csd_job_new(CSD_HASH);
	int fd = create("long");

	CHECK(!ftruncate(fd, 1ll << 40) && !unlink("long"));
	csd_job_input_fd(job, fd);
	CHECK(!close(fd) && csd_job_start(job) >= 0);
	while (csd_job_info(job, CSD_INFO_PROGRESS) == 0)
		CHECK(csd_job_wait(job, 1) == -EINPROGRESS);
	csd_job_cancel(job);
	EXPECT(job, -ECANCELED, "cancelled");
}

static void failed_writes_raise_no_signal_and_no_handler_changes(void)
{
	struct rlimit usual, small;
	int in = open("text", O_RDONLY), out = create("out"), ends[2];
	struct sigaction action;
	sigset_t set;

	CHECK(!pipe(ends) && !close(ends[0]));
	EXPECT(between(CSD_COPY, in, ends[1]), -EPIPE, "Broken pipe");
	CHECK(!getrlimit(RLIMIT_FSIZE, &usual));
	small = (struct rlimit){ 4096, usual.rlim_max };
	CHECK(!setrlimit(RLIMIT_FSIZE, &small));
	EXPECT(between(CSD_COPY, in, out), -EFBIG, "File too large");
	CHECK(!setrlimit(RLIMIT_FSIZE, &usual));
	/* The end that it cannot read. */
	EXPECT(between(CSD_COPY, ends[1], out), -EBADF, "Bad file");
	CHECK(!close(in) && !close(ends[1]) && !close(out));

	CHECK(!sigprocmask(SIG_BLOCK, NULL, &set) && sigisemptyset(&set));
	for (int signal = 1; signal < 32; signal++)
		CHECK(!sigaction(signal, NULL, &action) && action.sa_handler == SIG_DFL);
}

static int child_succeeds(pid_t child)
{
	int status;

	return waitpid(child, &status, 0) == child && status == 0;
}

static void a_child_is_refused_what_would_hang_and_holds_up_no_job(void)
{
	struct csd_job *job = csd_job_new(CSD_HASH);
	int ends[2], release[2];
	pid_t child;
	char byte;

	CHECK(!pipe(ends) && !pipe(release));
	csd_job_input_fd(job, ends[0]);
	CHECK(csd_job_start(job) >= 0);
	if (!(child = fork())) {
		close(ends[1]);
		EXPECT(job, -ECHILD, "parent");
		EXPECT(from_memory(CSD_HASH, "", 0), -ECHILD, "forked");
		_exit(read(release[0], &byte, 1) != 1);
	}
	CHECK(!close(ends[0]) && !close(ends[1]));
	EXPECT(job, 0, "");
	CHECK(write(release[1], "", 1) == 1 && child_succeeds(child) && !close(release[0]) && !close(release[1]));

	if (!(child = fork())) {
		EXPECT(from_memory(CSD_HASH, "", 0), 0, "");
		_exit(0);
	}
	CHECK(child_succeeds(child));
}

static void *round_trip(void *argument)
{
	size_t length = (size_t)argument, size;
	struct csd_job *pack = from_memory(CSD_COMPRESS, text, length), *unpack;
	const void *packed;

	/* It takes effect only after the library's calls. */
	pthread_cancel(pthread_self());
	csd_job_output_memory(pack);
	CHECK(csd_job_run(pack) == 0 && (packed = csd_job_data(pack, 0, &size)));
	unpack = from_memory(CSD_DECOMPRESS, packed, size);
	csd_job_output_memory(unpack);
	CHECK(csd_job_run(unpack) == 0 && holds_text(unpack, length));
	csd_job_free(pack);
	csd_job_free(unpack);
	return argument;
}

static void threads_run_jobs_at_once_even_if_they_are_cancelled(void)
{
	pthread_t threads[8];
	void *result;

	for (size_t i = 0; i < 8; i++)
		CHECK(!pthread_create(&threads[i], NULL, round_trip, (void *)(i * 30001)));
	for (size_t i = 0; i < 8; i++)
		CHECK(!pthread_join(threads[i], &result) && result == (void *)(i * 30001));
}

static void shards_in_files_and_in_memory_give_the_original(void)
{
	struct csd_job *encode = csd_job_new(CSD_EC_ENCODE), *decode;
	int in = open("text", O_RDONLY), shard = create("shard");
	const void *data;
	size_t size;

	csd_job_set(encode, CSD_OPT_PARITY_SHARDS, 2);
	csd_job_input_fd(encode, in);
	for (int index = 0; index < 4; index++)
		csd_job_output_memory(encode);
	csd_job_output_fd(encode, shard);
	CHECK(csd_job_run(encode) == 0 && !csd_job_data(encode, 4, &size));
	for (int lost = 2; lost <= 3; lost++) {
		decode = csd_job_new(CSD_EC_DECODE);
		csd_job_input_fd(decode, shard);
		for (int index = 3; index >= lost; index--) {
			data = csd_job_data(encode, index, &size);
			csd_job_input_memory(decode, data, size);
		}
		csd_job_output_memory(decode);
		if (lost == 2)
			CHECK(!csd_job_run(decode) && holds_text(decode, sizeof(text)) &&
			      csd_job_info(decode, CSD_INFO_SHARD_PROBLEMS) == 2);
		EXPECT(decode, lost == 2 ? 0 : -EBADMSG, "missing");
	}
	csd_job_free(encode);
	CHECK(!close(in) && !close(shard));
}

/* Each limit is tried in a child, which must neither die nor give a wrong result. */
static void a_lack_of_memory_is_an_error(void)
{
	int refused = 0, status;

	CHECK(shell("gzip -1 <text >text.gz"));
	for (rlim_t spare = 1 << 20; spare < 300 << 20; spare *= 2) {
		for (int operation = CSD_COMPRESS; operation <= CSD_HASH; operation++) {
			if (!fork()) {
				struct csd_job *job = csd_job_new(operation);
				FILE *statm = fopen("/proc/self/statm", "r");
				struct rlimit limit;
				unsigned long pages;
				int result;

				CHECK(fscanf(statm, "%lu", &pages) == 1);
				limit.rlim_cur = limit.rlim_max = pages * getpagesize() + spare + spare / 16;
				CHECK(!setrlimit(RLIMIT_AS, &limit));
				csd_job_input_path(job, "text.gz");
				if (operation != CSD_HASH)
					csd_job_output_memory(job);
				result = csd_job_run(job);
				CHECK(result || operation != CSD_DECOMPRESS || holds_text(job, sizeof(text)));
				CHECK(result == 0 || result == -ENOMEM || result == -EAGAIN);
				_exit(result ? 2 : 0);
			}
			CHECK(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) != 1);
			refused += WEXITSTATUS(status) == 2;
		}
	}
	CHECK(refused > 0 && status == 0);
}

#define TEST(function) { #function, function }
static void each_reason_not_to_decode_has_its_errno(void)
{
	const struct { const char *make; uint64_t window; int result; const char *words; } cases[] = {
		{ "(echo a | gzip; echo more) >in", 0, -EILSEQ, "trailing bytes" },
		{ "echo a | zstd --long=28 >in", 0, -EOPNOTSUPP, "CSD_OPT_MAX_WINDOW" },
		{ "echo a | zstd --long=28 >in", 1 << 28, 0, "" },
	};

	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
		struct csd_job *job = csd_job_new(CSD_DECOMPRESS);

		CHECK(shell(cases[i].make));
		CHECK(!cases[i].window || !csd_job_set(job, CSD_OPT_MAX_WINDOW, cases[i].window));
		csd_job_input_path(job, "in");
		csd_job_output_memory(job);
		EXPECT(job, cases[i].result, cases[i].words);
	}
}

static const struct { const char *name; void (*run)(void); } tests[] = {
	/* First, while the heap has nothing to spare. */
	TEST(a_lack_of_memory_is_an_error),
	TEST(stock_tools_read_each_format_and_offsets_stay),
	TEST(an_output_is_replaced_only_by_force_and_a_failure_leaves_no_file),
	TEST(each_reason_not_to_decode_has_its_errno),
	TEST(ranges_leave_the_rest_alone),
	TEST(misuse_is_refused_and_ends_the_job),
	TEST(jobs_in_a_pipeline_complete_through_their_descriptors),
	TEST(a_cancelled_job_publishes_nothing_and_lets_go_of_its_streams),
	TEST(a_long_job_on_a_file_can_be_cancelled),
	TEST(failed_writes_raise_no_signal_and_no_handler_changes),
	TEST(a_child_is_refused_what_would_hang_and_holds_up_no_job),
	TEST(threads_run_jobs_at_once_even_if_they_are_cancelled),
	TEST(shards_in_files_and_in_memory_give_the_original),
};

int main(int argc, char **argv)
{
	int fd = create("text"), before;
	sigset_t none;

	for (size_t at = 0; at < sizeof(text); ) {
		char line[40];
		size_t length = sprintf(line, "line at %zu of a log\n", at);

		length = length < sizeof(text) - at ? length : sizeof(text) - at;
		memcpy(text + at, line, length);
		at += length;
	}
	CHECK(write(fd, text, sizeof(text)) == sizeof(text) && !close(fd));
	CHECK(!sigemptyset(&none) && !sigprocmask(SIG_SETMASK, &none, NULL));
	for (int number = 1; number < 32; number++)
		signal(number, SIG_DFL);

	before = open_descriptors();
	for (size_t i = 0; i < sizeof(tests) / sizeof(*tests); i++) {
		int chosen = argc == 1;

		for (int n = 1; n < argc; n++)
			chosen |= !strcmp(argv[n], tests[i].name);
		if (!chosen)
			continue;
		/* Ends a test that hangs. */
		alarm(600);
		tests[i].run();
		/* A thread that read a stream closes its end of a socket pair a moment after its job. */
		for (int tries = 0; open_descriptors() != before; tries++)
			CHECK(tries < 5000 && !usleep(1000));
		printf("ok %s\n", tests[i].name);
		fflush(stdout);
	}
	return 0;
}
