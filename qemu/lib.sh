# SPDX-License-Identifier: MIT OR Apache-2.0
# shellcheck shell=bash
# shellcheck disable=SC2034 # The scripts that source this file use its variables.
#
# Where the rig keeps things, and how to run a program from its Debian root.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${CSD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/nvme-csd}
kernel_series=7.3
# The folders of modules that are kept from Debian 13's own kernel. All of them would take a minute to index.
lts_drivers=(arch block crypto drivers/{block,char,md,net/net_failover.*,net/virtio_net.*,nvme,virtio} fs lib net/{9p,core,tls})

say() { printf 'rig: %s\n' "$*" >&2; }
die() { say "$@"; exit 1; }

# A short cache key for standard input.
key() { sha256sum | cut -c1-12; }

# A configuration file without its prose, so that editing a comment rebuilds nothing.
settings() { grep -E '^[^#]|^# CONFIG_' "$top/qemu/config/$1"; }

root=$cache/root-$({ settings packages; echo "$kernel_series"; } | key)

# The arguments that lay the root's /usr and /etc over the host's. Every other path keeps its meaning.
root_view=(bwrap --dev-bind / / --bind "$root/usr" /usr --ro-bind "$root/etc" /etc --bind "$top" "$top"
	--die-with-parent --setenv PATH /usr/sbin:/usr/bin --setenv LC_ALL C.UTF-8
	--unsetenv MAKEFLAGS --unsetenv MAKELEVEL --unsetenv MFLAGS --unsetenv RUSTFLAGS --unsetenv CC)

in_root() { "${root_view[@]}" "$@"; }

# Sets release, source and, for the kernel named by $1, kernel_dir, image, modules (where the checkout's
# modules are built), kbuild (the make command for it) and drivers (the tree whose lib/modules has the
# kernel's own modules). The root must exist.
select_kernel() {
	release=$(<"$root/etc/rig-kernel-release")
	source=$cache/linux-$release
	drivers=$root
	local compilers
	compilers=$(<"$root/etc/rig-compilers")
	case $1 in
	stock)
		kernel_dir=$cache/stock-$release-$(key <<<"$compilers")
		image=$root/usr/lib/modules/$release/vmlinuz.unsigned
		kbuild=(make CC=x86_64-linux-gnu-gcc-14 KERNELRELEASE="$release")
		;;
	debug)
		kernel_dir=$cache/debug-$release-$({ settings debug.config; echo "$compilers"; } | key)
		image=$kernel_dir/arch/x86/boot/bzImage
		kbuild=(make LLVM=1) # Rust with KASAN needs clang.
		;;
	lts)
		kernel_dir=$cache/lts-$(key <<<"${lts_drivers[*]}")
		image=$kernel_dir/vmlinuz
		drivers=$kernel_dir
		# Debian decides the release, so it is known only after the download.
		release=$(cat "$kernel_dir/release" 2>/dev/null || true)
		;;
	*) die "unknown kernel '$1': choose stock, debug or lts" ;;
	esac
	modules=$top/target/module/$1
}

# Sets system, the clean Debian tree that the packages are tested in, and depends, what it holds for them.
select_system() {
	select_kernel stock
	depends=$(sed -n 's/^Depends: //p' "$top/tools/packaging/debian/nvme-csd-dkms.control")
	system=$cache/system-$release-$(key <<<"$depends")
}

# Sets zfs_packages (Debian's ZFS, unpacked), and zfs_stock and zfs_patched, which each hold spl.ko and zfs.ko.
select_zfs() {
	select_kernel stock
	zfs_packages=$cache/zfs-packages
	zfs_stock=$cache/zfs-${kernel_dir##*/}
	zfs_patched=$cache/zfs-patched-$({ echo "$zfs_stock"; cat "$top"/drivers/openzfs/*; } | key)
}

print_paths() {
	printf '%s\n' "root=$root" "release=$release" "source=$source" "image=$image" "modules=$modules" "drivers=$drivers"
}
