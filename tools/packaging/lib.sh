# SPDX-License-Identifier: MIT OR Apache-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # The scripts that source this file use its variables.

packaging=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
top=${packaging%/*/*}
kernel_series=7.3
soname=libnvme-csd.so.1

project_version() { sed -n 's/^version = "\(.*\)"/\1/p' "$top/Cargo.toml"; }

say() { printf 'nvme-csd: %s\n' "$@" >&2; }

# die PROBLEM FIX
die() { say "$@"; exit 1; }

# These describe the kernel whose headers or build tree are in $kdir.
option() { sed -n "s/^CONFIG_$1=//p" "$kdir/.config" | sed 's/^"//; s/"$//'; }
kernel_release() { cut -d'"' -f2 "$kdir/include/generated/utsrelease.h"; }
kernel_version() {
	sed -nE 's/^#define LINUX_VERSION_(MAJOR|PATCHLEVEL|SUBLEVEL) //p' \
		"$kdir/include/generated/uapi/linux/version.h" | paste -sd.
}
kdir=
