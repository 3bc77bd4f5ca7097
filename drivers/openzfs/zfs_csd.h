// SPDX-License-Identifier: CDDL-1.0
/*
 * Offload to an NVMe computational storage device, through Linux's nvme_csd.
 */

#ifndef	_SYS_ZFS_CSD_H
#define	_SYS_ZFS_CSD_H

#include <sys/zio.h>

#if defined(_KERNEL) && defined(__linux__)

struct raidz_row;

extern void zfs_csd_init(void);
extern void zfs_csd_fini(void);

/* zio_compress_data() for the data of a new block. */
extern size_t zfs_csd_compress_data(zio_t *zio, enum zio_compress c,
    abd_t *src, abd_t **dst, size_t s_len, size_t d_len, uint8_t level);

/*
 * Each of these returns B_TRUE if the device did the work. Otherwise the
 * caller does it in software. All of them may sleep.
 */
extern boolean_t zfs_csd_decompress(enum zio_compress c, abd_t *src,
    abd_t *dst, size_t s_len, size_t d_len);
extern boolean_t zfs_csd_checksum(enum zio_checksum checksum,
    boolean_t byteswap, abd_t *abd, uint64_t size, zio_cksum_t *zcp);
extern boolean_t zfs_csd_raidz_generate(struct raidz_row *rr);
extern boolean_t zfs_csd_raidz_reconstruct(struct raidz_row *rr,
    const int *tgts, int ntgts);

#else

#define	zfs_csd_init()			((void) 0)
#define	zfs_csd_fini()			((void) 0)
#define	zfs_csd_compress_data(zio, ...)	zio_compress_data(__VA_ARGS__)
#define	zfs_csd_decompress(...)		B_FALSE
#define	zfs_csd_checksum(...)		B_FALSE
#define	zfs_csd_raidz_generate(...)	B_FALSE
#define	zfs_csd_raidz_reconstruct(...)	B_FALSE

#endif

#endif	/* _SYS_ZFS_CSD_H */
