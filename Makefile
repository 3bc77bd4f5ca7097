# SPDX-License-Identifier: MIT OR Apache-2.0
#
# make [KDIR=...]   the module, csdctl and the C library, for the running kernel or that tree
# make install      what make built, under DESTDIR and PREFIX; make uninstall removes it
# make library      only the C library; make install-library installs it
# make emulator     the NVMe/TCP target; make install-emulator installs it with a systemd unit
# make deb          the Debian packages
# make demo         the main job, in a guest
# make test         the tests; SUITES="host kunit e2e" picks some, and KUNIT=PATTERN some of kunit
# make test-long    the end-to-end tests that make test has no time for
# make test-tcp     the end-to-end tests again, with the devices across the network
# make test-zfs     pools of the patched OpenZFS, against Debian's own; it builds both first
# make test-mount   the long tests of csdctl mount alone, with pjdfstest, fsx and databases
# make soak         JOBS (1000) jobs under every fault; SEED repeats a run, and KERNEL=stock is faster
# make bench        the benchmarks
# make bench-zfs    the benchmarks of the patched OpenZFS
# make fuzz         each cargo-fuzz target, or those in TARGETS, for TIME seconds
# make fuzz-ioctl   CALLS generated ioctl calls on the debug kernel; SEED repeats a run
# make lint         rustfmt, clippy, shellcheck, flake8 and mypy
# make format       rustfmt, in place

KDIR ?= /lib/modules/$(shell uname -r)/build
BUILD := target/host
PREFIX ?= /usr/local

kernel_rust = $(shell find drivers tests/kunit -name '*.rs')
scripts = $(shell grep -rlE '^#(!/bin/| shellcheck shell=)' qemu .ci tests/fuzz tests/kunit tools/packaging)
installer = DESTDIR="$(DESTDIR)" PREFIX="$(PREFIX)" LIBDIR="$(LIBDIR)" tools/packaging/install
# With --bin and no -p, cargo gives each dependency the features of the whole workspace, and so builds it once.
cargo_run := cargo run --release --quiet

.PHONY: all module csdctl library emulator install install-library install-emulator uninstall deb demo test test-long test-tcp test-zfs test-mount soak bench bench-zfs fuzz fuzz-ioctl lint clippy format clean host programs stock debug zfs-patched

all: module csdctl library

module:
	@tools/packaging/build-module "$(KDIR)" "$(BUILD)/module"

csdctl:
	cargo build --release -p csdctl
	@rm -f "$(BUILD)"/csdctl/man/*.1
	@install -D "$${CARGO_TARGET_DIR:-target}/release/csdctl" "$(BUILD)/csdctl/csdctl"
	@cd "$(BUILD)/csdctl" && ./csdctl generate man --out man && ./csdctl generate completions --out completions && \
		./csdctl generate programs --out programs

# Naming csdctl too gives the dependencies the same features as above, so they are built once.
library:
	cargo build --release -p csdctl -p libnvme-csd --lib
	@tools/packaging/link-library "$${CARGO_TARGET_DIR:-target}/release/libnvme_csd_c.a" "$(BUILD)/library"

emulator:
	cargo build --release -p nvme-csd-emulator
	@install -D -t "$(BUILD)/emulator" "$${CARGO_TARGET_DIR:-target}/release/nvme-csd-emulator"

# It runs as root, so it builds nothing, unless the same command asks for that.
install: | $(filter all module csdctl library,$(MAKECMDGOALS))
	@$(installer) "$(BUILD)" csdctl $$([ ! -d "$(BUILD)/library" ] || echo library headers) module openzfs rules

install-library: | $(filter library,$(MAKECMDGOALS))
	@$(installer) "$(BUILD)" library headers

install-emulator: | $(filter emulator,$(MAKECMDGOALS))
	@$(installer) "$(BUILD)" emulator

uninstall:
	@$(installer) --remove

deb: csdctl library
	@tools/packaging/deb "$(BUILD)"

# The rig mostly waits for downloads, or uses one core, so the programs build meanwhile.
demo bench: host
	@$(MAKE) --no-print-directory -j2 stock programs
	@$(cargo_run) --bin csd-$@

test: host
	@$(MAKE) --no-print-directory -j2 stock programs
	@$(cargo_run) --bin nvme-csd-suite -- $(SUITES)

test-long: host
	@$(cargo_run) --bin nvme-csd-e2e -- --long

test-tcp: host
	@$(cargo_run) --bin nvme-csd-e2e -- --over-tcp

test-zfs: zfs-patched
	@$(cargo_run) --bin nvme-csd-e2e -- --zfs

test-mount: host
	@$(cargo_run) --bin nvme-csd-e2e -- --long mount:: mount_testers::

bench-zfs: zfs-patched
	@$(cargo_run) --bin csd-bench -- zfs zfs-costs

soak: host
	@$(cargo_run) --bin nvme-csd-e2e -- --soak $(or $(JOBS),1000) --kernel $(or $(KERNEL),debug) $(if $(SEED),--seed $(SEED))

fuzz:
	@tests/fuzz/run $(or $(TIME),20) $(TARGETS)

fuzz-ioctl: host
	@cargo build --release --quiet --bin nvme-csd-e2e
	@qemu/run --kernel debug --program "$${CARGO_TARGET_DIR:-target}/release/nvme-csd-e2e" -- \
		nvme-csd-e2e --fuzz-ioctl $(or $(CALLS),200000) $(if $(SEED),--seed $(SEED))

lint: host
	cargo fmt --all --check
	@$(MAKE) --no-print-directory -j2 debug clippy
	qemu/enter shellcheck -x $(scripts)
	qemu/enter flake8 --max-line-length 120 tests tools
	qemu/enter mypy --strict --cache-dir target/mypy tools/libnvme-csd/examples
	@qemu/enter rustfmt --edition 2021 --check $(kernel_rust) </dev/null
	qemu/module debug CLIPPY=1 >/dev/null

clippy:
	cargo clippy --release --workspace --all-targets -- -D warnings
	cargo clippy --release -p nvme-csd --no-default-features -- -D warnings

format:
	cargo fmt --all
	@qemu/enter rustfmt --edition 2021 $(kernel_rust) </dev/null

clean:
	rm -rf target

host stock debug zfs-patched:
	@qemu/setup $@

programs:
	@MAKEFLAGS= qemu/programs
