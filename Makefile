# SPDX-License-Identifier: MIT OR Apache-2.0
#
# make [KDIR=...]   the module and csdctl, for the running kernel or that tree
# make demo         the main job, in a guest
# make test         every test; SUITES="host kunit e2e" picks some, and KUNIT=PATTERN some of kunit
# make bench        the benchmarks
# make lint         rustfmt, clippy and shellcheck
# make format       rustfmt, in place

KDIR ?= /lib/modules/$(shell uname -r)/build

module_dir := $(CURDIR)/target/module/host
kernel_rust = $(shell find drivers tests/kunit -name '*.rs')
scripts = $(shell grep -rlE '^#(!/bin/| shellcheck shell=)' qemu .ci tests/kunit)
cargo_run := cargo run --release --quiet

.PHONY: all module csdctl demo test bench lint format clean host programs stock debug

all: module csdctl

module:
	@test -e "$(KDIR)/Makefile" || { \
		echo "$(KDIR) is not a kernel build tree: install the kernel's headers, or set KDIR." >&2; exit 1; }
	@test -e "$(KDIR)/rust/libkernel.rmeta" || { \
		echo "$(KDIR) has no Rust metadata (rust/libkernel.rmeta), so no Rust module builds against it." >&2; \
		echo "Set KDIR to a tree prepared with CONFIG_RUST=y: see Documentation/rig.md." >&2; exit 1; }
	@mkdir -p "$(module_dir)"
	$(MAKE) -C "$(KDIR)" M="$(CURDIR)" MO="$(module_dir)" modules
	@echo "The module is $(module_dir)/drivers/nvme-csd/nvme_csd.ko"

csdctl:
	cargo build --release -p csdctl

# The rig mostly waits for downloads, or uses one core, so the programs build meanwhile.
demo bench: host
	@$(MAKE) --no-print-directory -j2 stock programs
	@$(cargo_run) -p nvme-csd-bench --bin csd-$@

test: host
	@$(cargo_run) -p nvme-csd-suite -- $(SUITES)

lint: host
	cargo fmt --all --check
	cargo clippy --release --workspace --all-targets -- -D warnings
	qemu/enter shellcheck -x $(scripts)
	@qemu/enter rustfmt --edition 2021 --check $(kernel_rust) </dev/null
	qemu/module debug CLIPPY=1 >/dev/null

format:
	cargo fmt --all
	@qemu/enter rustfmt --edition 2021 $(kernel_rust) </dev/null

clean:
	rm -rf target

host stock debug:
	@qemu/setup $@

programs:
	@MAKEFLAGS= qemu/programs
