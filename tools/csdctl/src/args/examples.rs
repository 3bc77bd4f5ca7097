// SPDX-License-Identifier: MIT OR Apache-2.0
//! The ends of `--help` and of the man pages.

pub const CSDCTL: &str = "\
Examples:
  csdctl compress big.log                  Writes big.log.gz, and keeps big.log
  csdctl decompress big.log.gz /tmp/log    Reads gzip, zstd or lz4, whoever wrote it
  tar -I csdctl -cf src.tar.gz src         As a filter, csdctl alone compresses
  tar -I csdctl -xf src.tar.gz             and csdctl -d decompresses

Exit status: 0 done, 1 failed, 2 wrong usage, 3 repairable damage (ec verify, ec scrub)";

pub const COMPRESS: &str = "\
Examples:
  csdctl compress a.log                    Writes a.log.gz
  csdctl compress a.log /backup/a.gz       Names the destination
  csdctl compress -t /backup *.log         Writes /backup/NAME.log.gz for each
  csdctl compress -r logs *.log            Writes NAME.gz beside each file
  csdctl compress -r -t /backup logs       Mirrors the tree as /backup/logs
  csdctl compress /dev/nvme1n1 disk.gz     Reads a block device
  csdctl compress --format zstd --seekable --member-size 256K a.img
  pg_dump db | csdctl compress - db.gz
  tar -I 'csdctl compress --format zstd' -cf src.tar.zst src";

pub const DECOMPRESS: &str = "\
Examples:
  csdctl decompress a.log.gz               Writes a.log
  csdctl decompress -t /tmp *.zst          Writes each into /tmp
  csdctl decompress -r logs                Writes each compressed file's content beside it
  csdctl decompress -f disk.gz /dev/nvme1n1
  csdctl decompress --salvage bad.gz out   Recovers what it can, and lists the rest
  csdctl decompress -c --offset 5G --length 1M disk.zst | xxd";

pub const TEST: &str = "\
Examples:
  csdctl test a.gz b.zst c.lz4
  csdctl test -r /backup";

pub const COPY: &str = "\
Examples:
  csdctl copy a.img /backup/a.img
  csdctl copy -r -t /backup images
  csdctl copy -f /dev/nvme1n1 /dev/nvme2n1";

pub const HASH: &str = "\
Examples:
  csdctl hash *.img >SHA256SUMS
  csdctl hash -r images >>SHA256SUMS
  csdctl hash -c SHA256SUMS
  csdctl hash --algo crc32c /dev/nvme1n1
  tar -c src | csdctl hash -";

pub const DEDUPE: &str = "\
Examples:
  csdctl dedupe /backup                    Shares equal blocks of all files under it
  csdctl dedupe --block-size 8K mon tue    Finds each equal page of two PostgreSQL backups
  csdctl dedupe --dry-run /data            Says what that would free, on any filesystem

It holds 32 bytes in memory for each block: for each TiB, 512 MiB at 64K, and 8 GiB at 4K";

pub const GREP: &str = "\
Examples:
  csdctl grep ERROR app.log app.log.1.gz
  csdctl grep -rnE 'timed? ?out|refused' logs
  csdctl grep -cFf addresses access.log.zst

Exit status: 0 a line was selected, 1 none was, 2 something failed";

pub const RUN: &str = "\
Examples:
  csdctl run entropy /dev/nvme1n1          Prints the bits of entropy in a byte
  csdctl run filter a.log ERROR            Prints what grep -F ERROR would
  csdctl run -o errors filter a.log ERROR  Writes that to a file
  csdctl run column sales.csv 3 ,          Prints min, max, sum and count of column 3
  csdctl run group sales.csv city price ,  Prints count, sum, min and max for each city
  csdctl run -r logs filter ERROR          Reads every file under logs, compressed or not
  clang -O2 -target bpf -c mine.c          With #include <nvme_csd_bpf.h>
  csdctl run mine.o a.log";

pub const MOUNT: &str = "\
Examples:
  csdctl mount /srv/store /data            Files that are written to /data are compressed in /srv/store
  csdctl mount --flush /data
  csdctl mount --status /data
  umount /data; csdctl mount --expand /srv/store

In fstab:
  /srv/store /data fuse.csdctl idle=60,x-systemd.requires-mounts-for=/srv/store 0 0";

pub const EXEC: &str = "\
Examples:
  csdctl exec --id crc32 --in a.log        Prints the CRC-32
  csdctl exec --index 1 --cparam1 4096 --in page
  csdctl exec --index 2 --cparam1 4096 --cparam2 6 --in page --out page.raw:8K --trim
  csdctl exec --load scan.bin --type 0xc1 --data query --in table --out rows:1M

Numbers are decimal, or hexadecimal after 0x";

pub const SELFTEST: &str = "\
Examples:
  csdctl selftest                          Checks every device
  csdctl selftest /dev/nvme2               Checks one, even if the module refused it
  csdctl selftest --profile ours.toml      Also checks the programs that this profile maps";
