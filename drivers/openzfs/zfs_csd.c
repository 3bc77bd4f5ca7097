// SPDX-License-Identifier: CDDL-1.0
/*
 * Offloads gzip, zstd, checksums and RAID-Z parity to an NVMe computational
 * storage device, through the one-call functions of Linux's nvme_csd.
 *
 * Nothing on disk depends on the device. nvme_csd checks each result and each
 * copy, and writes to our buffers only if all is well. On any other answer the
 * work is done in software, which is also what decides that a block is bad.
 *
 * The hooks are in the I/O pipeline and not in the tables of implementations,
 * because those are benchmarked with preemption off, and cannot fail.
 */

#include <sys/zfs_context.h>
#include <sys/abd.h>
#include <sys/vdev_raidz_impl.h>
#include <sys/zfs_csd.h>
#include <sys/zio_checksum.h>
#include <sys/zio_compress.h>
#include <sys/zstd/zstd.h>
#include <linux/nvme-csd-call.h>
#include <linux/scatterlist.h>

/*
 * The references are weak, so that ZFS builds and loads for a kernel that has
 * no nvme_csd. They are resolved if nvme_csd is loaded first, which modprobe
 * sees to wherever it is installed.
 */
#pragma weak nvme_csd_compress
#pragma weak nvme_csd_compress_zstd
#pragma weak nvme_csd_decompress
#pragma weak nvme_csd_checksum
#pragma weak nvme_csd_generate
#pragma weak nvme_csd_rebuild
MODULE_INFO(import_ns, "NVME_CSD");

extern int zfs_compressed_arc_enabled;

#define	CSD_ZSTD_MAGIC_SIZE	4
/* For a block's header: 1.4.5, the first in ZFS, which decodes these frames. */
#define	CSD_ZSTD_VERSION	10405

/* A kind of work, with its module parameters and its counters. */
typedef struct csd_work {
	const int *cw_enabled;
	const uint_t *cw_min_size;
	struct csd_work_stats {
		kstat_named_t offloaded;
		kstat_named_t bytes;
		kstat_named_t fallbacks;
	} *cw_stats;
} csd_work_t;

#define	CSD_STAT(name)	{ name, KSTAT_DATA_UINT64 }
#define	CSD_WORK_STATS(name)	.name = {				\
	CSD_STAT(#name "_offloaded"),					\
	CSD_STAT(#name "_bytes"),					\
	CSD_STAT(#name "_fallbacks"),					\
}

static struct {
	kstat_named_t driver_loaded;
	struct csd_work_stats gzip;
	kstat_named_t gzip_needs_zlib;
	struct csd_work_stats gunzip, sha256, fletcher4, raidz_gen, raidz_rec;
	struct csd_work_stats zstd;
	kstat_named_t zstd_needs_software;
} csd_stats = {
	.driver_loaded = CSD_STAT("driver_loaded"),
	CSD_WORK_STATS(gzip),
	.gzip_needs_zlib = CSD_STAT("gzip_needs_zlib"),
	CSD_WORK_STATS(gunzip),
	CSD_WORK_STATS(sha256),
	CSD_WORK_STATS(fletcher4),
	CSD_WORK_STATS(raidz_gen),
	CSD_WORK_STATS(raidz_rec),
	CSD_WORK_STATS(zstd),
	.zstd_needs_software = CSD_STAT("zstd_needs_software"),
};

static kstat_t *csd_ksp;

static int zfs_csd_disable = 0;
ZFS_MODULE_PARAM(zfs, zfs_, csd_disable, INT, ZMOD_RW,
	"Offload nothing to computational storage");

#define	CSD_WORK(name, what, enabled, min_size)				\
	static int zfs_csd_##name##_enabled = enabled;			\
	static uint_t zfs_csd_##name##_min_size = min_size;		\
	ZFS_MODULE_PARAM(zfs, zfs_, csd_##name##_enabled, INT, ZMOD_RW,	\
	    "Offload " what " to computational storage");		\
	ZFS_MODULE_PARAM(zfs, zfs_, csd_##name##_min_size, UINT, ZMOD_RW, \
	    "Least bytes of data for which to offload " what);		\
	static const csd_work_t csd_##name = {				\
		&zfs_csd_##name##_enabled,				\
		&zfs_csd_##name##_min_size,				\
		&csd_stats.name,					\
	}

/*
 * The host copies the data and takes a CRC of it for every call. Of all these
 * kinds of work, only compression was measured to cost it more than that.
 */
CSD_WORK(gzip, "gzip compression", 1, 64 << 10);
CSD_WORK(zstd, "zstd compression", 1, 128 << 10);
CSD_WORK(gunzip, "gzip decompression", 0, 1 << 20);
CSD_WORK(sha256, "SHA-256", 0, 1 << 20);
CSD_WORK(fletcher4, "Fletcher-4", 0, 1 << 20);
CSD_WORK(raidz_gen, "RAID-Z parity generation", 0, 1 << 20);
CSD_WORK(raidz_rec, "RAID-Z reconstruction", 0, 1 << 20);

static boolean_t
csd_is_wanted(const csd_work_t *cw, uint64_t size)
{
	return (csd_stats.driver_loaded.value.ui64 && !zfs_csd_disable &&
	    *cw->cw_enabled && size >= *cw->cw_min_size);
}

/* Counts an attempt, and returns whether the device did the work. */
static boolean_t
csd_count(const csd_work_t *cw, boolean_t done, uint64_t size)
{
	if (done) {
		atomic_inc_64(&cw->cw_stats->offloaded.value.ui64);
		atomic_add_64(&cw->cw_stats->bytes.value.ui64, size);
	} else {
		atomic_inc_64(&cw->cw_stats->fallbacks.value.ui64);
	}
	return (done);
}

static int
csd_count_page(struct page *page, size_t off, size_t len, void *count)
{
	(void) page, (void) off, (void) len;
	++*(uint_t *)count;
	return (0);
}

static int
csd_add_page(struct page *page, size_t off, size_t len, void *private)
{
	struct scatterlist **sg = private;

	sg_set_page(*sg, page, len, off);
	*sg = sg_next(*sg);
	return (0);
}

/*
 * Describes the first bytes of an ABD without copying them. The caller zeroes
 * the table before and frees it after. If there is no memory for the table,
 * the result describes nothing, and nvme_csd refuses it.
 */
static struct nvme_csd_memory
csd_memory(abd_t *abd, size_t size, struct sg_table *table)
{
	struct scatterlist *sg;
	uint_t pages = 0;

	if (size == 0)
		return (nvme_csd_linear(NULL, 0));
	if (abd_is_linear(abd))
		return (nvme_csd_linear(abd_to_buf(abd), size));

	(void) abd_iterate_page_func(abd, 0, size, csd_count_page, &pages);
	if (sg_alloc_table(table, pages, GFP_NOWAIT | __GFP_NOWARN) != 0) {
		table->sgl = NULL;
		return (nvme_csd_scattered(NULL, size));
	}
	sg = table->sgl;
	(void) abd_iterate_page_func(abd, 0, size, csd_add_page, &sg);
	return (nvme_csd_scattered(table->sgl, size));
}

static void
csd_free_tables(struct sg_table *tables, int count)
{
	for (int i = 0; i < count; i++) {
		if (tables[i].sgl != NULL)
			sg_free_table(&tables[i]);
	}
}

static boolean_t
csd_is_gzip(enum zio_compress c)
{
	return (c >= ZIO_COMPRESS_GZIP_1 && c <= ZIO_COMPRESS_GZIP_9);
}

/*
 * The device's encoders make other bytes than ZFS's. This says whether ZFS may
 * compress the same data again and expect the block's bytes.
 */
static boolean_t
csd_needs_software(const zio_t *zio)
{
	const zio_prop_t *zp = &zio->io_prop;

	/*
	 * With compressed ARC off, blocks are compressed again for the L2ARC
	 * and to check their MAC. An encrypted block is then encrypted again
	 * with its old IV, which is safe only for the same bytes. So it needs
	 * software even if compressed ARC is on today.
	 */
	if (zp->zp_encrypt || !zfs_compressed_arc_enabled)
		return (B_TRUE);

	/*
	 * Dedup and nopwrite compare checksums of compressed data. dmu_sync()
	 * clears their flags, but its block still enters the DDT later.
	 */
	return (zp->zp_dedup || zp->zp_nopwrite ||
	    (zio->io_priority == ZIO_PRIORITY_SYNC_WRITE &&
	    (zio_checksum_table[zp->zp_checksum].ci_flags &
	    ZCHECKSUM_FLAG_NOPWRITE)));
}

/* Returns the level for the device, or 0 for one that it lacks. */
static uint_t
csd_zstd_level(uint8_t level)
{
	if (nvme_csd_compress_zstd == NULL)
		return (0);
	if (level == ZIO_COMPLEVEL_DEFAULT)
		return (ZIO_ZSTD_LEVEL_DEFAULT);
	return (level <= ZIO_ZSTD_LEVEL_19 ? level : 0);
}

/*
 * A zstd block is a header and then a frame without its magic number. So the
 * frame goes where the end of the header will cover that.
 */
static enum nvme_csd_answer
csd_compress_zstd(abd_t *dst, size_t d_len, struct nvme_csd_memory from,
    uint_t level, size_t *c_len)
{
	const size_t start = sizeof (zfs_zstdhdr_t) - CSD_ZSTD_MAGIC_SIZE;
	struct sg_table table = { 0 };
	enum nvme_csd_answer answer;
	zfs_zstdhdr_t header = { 0 };
	abd_t *frame;

	if (d_len <= sizeof (header))
		return (NVME_CSD_NO_ROOM);
	frame = abd_get_offset_size(dst, start, d_len - start);
	answer = nvme_csd_compress_zstd(csd_memory(frame, d_len - start,
	    &table), from, level, c_len);
	csd_free_tables(&table, 1);
	abd_free(frame);
	if (answer != NVME_CSD_OK)
		return (answer);

	header.c_len = BE_32(*c_len - CSD_ZSTD_MAGIC_SIZE);
	zfs_set_hdrversion(&header, CSD_ZSTD_VERSION);
	zfs_set_hdrlevel(&header, level);
	header.raw_version_level = BE_32(header.raw_version_level);
	abd_copy_from_buf(dst, &header, sizeof (header));
	*c_len += start;
	return (answer);
}

size_t
zfs_csd_compress_data(zio_t *zio, enum zio_compress c, abd_t *src, abd_t **dst,
    size_t s_len, size_t d_len, uint8_t level)
{
	boolean_t zstd = (c == ZIO_COMPRESS_ZSTD && csd_zstd_level(level) != 0);
	const csd_work_t *cw = zstd ? &csd_zstd : &csd_gzip;
	struct sg_table tables[2] = { 0 };
	struct nvme_csd_memory from;
	enum nvme_csd_answer answer;
	size_t c_len;

	if (!(zstd || csd_is_gzip(c)) || !csd_is_wanted(cw, s_len))
		goto software;
	if (csd_needs_software(zio)) {
		atomic_inc_64(zstd ? &csd_stats.zstd_needs_software.value.ui64 :
		    &csd_stats.gzip_needs_zlib.value.ui64);
		goto software;
	}

	if (*dst == NULL)
		*dst = abd_alloc_sametype(src, s_len);
	from = csd_memory(src, s_len, &tables[0]);
	if (zstd) {
		answer = csd_compress_zstd(*dst, d_len, from,
		    csd_zstd_level(level), &c_len);
	} else {
		answer = nvme_csd_compress(csd_memory(*dst, d_len, &tables[1]),
		    from, zio_compress_table[c].ci_level, &c_len);
	}
	csd_free_tables(tables, 2);
	if (csd_count(cw, answer != NVME_CSD_UNAVAILABLE, s_len))
		return (answer == NVME_CSD_OK ? c_len : s_len);

software:
	return (zio_compress_data(c, src, dst, s_len, d_len, level));
}

boolean_t
zfs_csd_decompress(enum zio_compress c, abd_t *src, abd_t *dst, size_t s_len,
    size_t d_len)
{
	struct sg_table tables[2] = { 0 };
	enum nvme_csd_answer answer;
	size_t len;

	if (!csd_is_gzip(c) || !csd_is_wanted(&csd_gunzip, d_len))
		return (B_FALSE);

	answer = nvme_csd_decompress(csd_memory(dst, d_len, &tables[0]),
	    csd_memory(src, s_len, &tables[1]), &len);
	csd_free_tables(tables, 2);
	return (csd_count(&csd_gunzip, answer == NVME_CSD_OK && len == d_len,
	    d_len));
}

boolean_t
zfs_csd_checksum(enum zio_checksum checksum, boolean_t byteswap, abd_t *abd,
    uint64_t size, zio_cksum_t *zcp)
{
	boolean_t sha256 = (checksum == ZIO_CHECKSUM_SHA256);
	boolean_t little = (ZFS_HOST_BYTEORDER != !!byteswap);
	const csd_work_t *cw = sha256 ? &csd_sha256 : &csd_fletcher4;
	struct sg_table table = { 0 };
	union nvme_csd_digest digest;
	enum nvme_csd_answer answer;

	if ((!sha256 && checksum != ZIO_CHECKSUM_FLETCHER_4) ||
	    !csd_is_wanted(cw, size))
		return (B_FALSE);

	answer = nvme_csd_checksum(sha256 ? NVME_CSD_SHA256 :
	    little ? NVME_CSD_FLETCHER4_LE : NVME_CSD_FLETCHER4_BE,
	    csd_memory(abd, size, &table), &digest);
	csd_free_tables(&table, 1);
	if (!csd_count(cw, answer == NVME_CSD_OK, size))
		return (B_FALSE);

	/* ZFS reads a SHA-256 digest as four big-endian words. */
	memcpy(zcp, &digest, sizeof (*zcp));
	for (int i = 0; i < 4; i++) {
		uint64_t word = zcp->zc_word[i];

		zcp->zc_word[i] = sha256 ? BE_64(word) : LE_64(word);
	}
	return (B_TRUE);
}

/*
 * Generates a row's parity, or with targets rebuilds those columns. A row has
 * its parity first, and nvme_csd takes it last.
 */
static boolean_t
csd_raidz(const csd_work_t *cw, raidz_row_t *rr, const int *tgts, int ntgts)
{
	int cols = rr->rr_cols, nparity = rr->rr_firstdatacol;
	struct nvme_csd_stripe stripe = {
		NVME_CSD_RAIDZ, cols - nparity, nparity
	};
	struct {
		struct nvme_csd_memory memory[NVME_CSD_MAX_COLUMNS];
		struct sg_table tables[NVME_CSD_MAX_COLUMNS];
	} *columns;
	enum nvme_csd_answer answer;
	abd_t *scratch = NULL;
	uint64_t size = 0, lost = 0;

	for (int c = nparity; c < cols; c++)
		size += rr->rr_col[c].rc_size;
	if (!csd_is_wanted(cw, size))
		return (B_FALSE);
	if (cols > NVME_CSD_MAX_COLUMNS ||
	    (columns = kmem_zalloc(sizeof (*columns), KM_NOSLEEP)) == NULL)
		return (csd_count(cw, B_FALSE, size));

	for (int c = 0, t = 0; c < cols; c++) {
		const raidz_col_t *rc = &rr->rr_col[c];
		int n = (c + stripe.data) % cols;
		abd_t *abd = rc->rc_abd;

		if (t < ntgts && tgts[t] == c) {
			t++;
			lost |= 1ULL << n;
			/*
			 * Parity stays as it was read, or else
			 * raidz_parity_verify() would find nothing to repair.
			 */
			if (c < nparity && scratch == NULL)
				scratch = abd_alloc(rc->rc_size, B_FALSE);
			if (c < nparity)
				abd = scratch;
		}
		columns->memory[n] =
		    csd_memory(abd, rc->rc_size, &columns->tables[n]);
	}
	answer = (tgts == NULL) ? nvme_csd_generate(stripe, columns->memory) :
	    nvme_csd_rebuild(stripe, columns->memory, lost);

	csd_free_tables(columns->tables, cols);
	kmem_free(columns, sizeof (*columns));
	if (scratch != NULL)
		abd_free(scratch);
	return (csd_count(cw, answer == NVME_CSD_OK, size));
}

boolean_t
zfs_csd_raidz_generate(raidz_row_t *rr)
{
	return (csd_raidz(&csd_raidz_gen, rr, NULL, 0));
}

/* The targets are in ascending order. */
boolean_t
zfs_csd_raidz_reconstruct(raidz_row_t *rr, const int *tgts, int ntgts)
{
	return (ntgts > 0 && tgts[ntgts - 1] >= rr->rr_firstdatacol &&
	    csd_raidz(&csd_raidz_rec, rr, tgts, ntgts));
}

/* Nothing is offloaded before this, so not the benchmark of RAID-Z's math. */
void
zfs_csd_init(void)
{
	csd_stats.driver_loaded.value.ui64 = (nvme_csd_compress != NULL);
	csd_ksp = kstat_create("zfs", 0, "csd", "misc", KSTAT_TYPE_NAMED,
	    sizeof (csd_stats) / sizeof (kstat_named_t), KSTAT_FLAG_VIRTUAL);
	if (csd_ksp != NULL) {
		csd_ksp->ks_data = &csd_stats;
		kstat_install(csd_ksp);
	}
}

void
zfs_csd_fini(void)
{
	if (csd_ksp != NULL)
		kstat_delete(csd_ksp);
}
