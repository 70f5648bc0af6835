# Builds libsbfm.a, and the example bench as $(BENCH).
CARGO_TARGET_DIR ?= target
LIBRARY = $(CARGO_TARGET_DIR)/release/libsbfm.a
BENCH ?= $(CARGO_TARGET_DIR)/bench
CFLAGS ?= -std=c99 -O2 -Wall -Wextra -pedantic

$(BENCH): example/bench.c example/link.c library
	$(CC) $(CFLAGS) -Iinclude $(filter %.c,$^) $(LIBRARY) -lm -Wl,--gc-sections -o $@

library:
	cargo build --release --locked --target-dir $(CARGO_TARGET_DIR)

.PHONY: library
