# `make help` lists the targets. REDIS_SERVER picks another server binary for any of them.

PORT ?= 6379
PREFIX ?= /usr/local
DIST ?= dist
SERVERS ?= 7.0 7.2 7.4 8 valkey

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
PACKAGE := cacheguard-$(VERSION)-$(shell uname -s | tr A-Z a-z)-$(shell uname -m)
BUILT := $(abspath $(or $(CARGO_TARGET_DIR),target))/release
LIBRARY := libcacheguard.$(if $(filter Darwin,$(shell uname -s)),dylib,so)

# The servers run in folders of their own, so a relative path has to be made absolute.
ifneq ($(findstring /,$(REDIS_SERVER)),)
override REDIS_SERVER := $(shell cd "$(dir $(REDIS_SERVER))" 2>/dev/null && pwd)/$(notdir $(REDIS_SERVER))
endif
export REDIS_SERVER := $(REDIS_SERVER)
ifeq ($(REDIS_SERVER),)
unexport REDIS_SERVER
endif
export CACHEGUARD_MODULE := $(BUILT)/$(LIBRARY)

seed = CACHEGUARD_SEED=$(or $(SEED),$(shell date +%s))
seeded = CACHEGUARD_SECONDS=$(or $(DURATION),$(1)) $(seed)

.PHONY: build run test soak simulate controls fuzz valgrind demo lint server help
.PHONY: test-matrix test-clients test-suite test-audit test-databases test-install test-arm64 bench bench-clients install dist

build: ## Build the module
	@scripts/need cc libclang
	cargo build --release --locked

server:
	@scripts/need redis redis-cli

run: build server ## Start redis-server with the module and redis.conf (PORT=6379)
	@scripts/prepare-data
	"$(or $(REDIS_SERVER),redis-server)" "$(CURDIR)/data/redis.conf" --port $(PORT) --dir "$(CURDIR)/data" \
		--loadmodule "$(CACHEGUARD_MODULE)"

test: build server ## Run the unit tests, and the integration tests on real servers
	cargo test --locked

soak: build server ## Run the consistency checker for ten minutes (DURATION=seconds, SEED=n)
	$(call seeded,600) cargo test --locked --test server consistency::holds -- --nocapture --test-threads 16

simulate: ## Simulate the engine under faults, with a new seed (OPERATIONS=100000000, SEED=n)
	@scripts/need cc libclang
	$(seed) CACHEGUARD_OPERATIONS=$(or $(OPERATIONS),100000000) \
		cargo test --locked --test simulation the_guarantees_hold -- --nocapture

controls: ## Require the simulation to catch each fault put into the source (CONTROL=part of a name)
	@scripts/need cc libclang
	CACHEGUARD_CONTROL="$(CONTROL)" cargo test --locked --test simulation each_is_caught -- --ignored --nocapture

# These two load the debug build, which checks for overflow and has line numbers.
fuzz: server ## Fuzz the parsers with a new seed (DURATION=seconds for each, SEED=n)
	@scripts/need cc c++ libclang
	env -u CACHEGUARD_MODULE $(call seeded,30) cargo test --locked --test server fuzz:: -- --nocapture
	$(call seeded,30) scripts/fuzz

valgrind: server ## Run the integration tests with the servers under valgrind (TESTS=filter)
	@scripts/need cc libclang valgrind
	env -u CACHEGUARD_MODULE scripts/valgrind $(TESTS)

test-matrix: build server ## Run the integration tests on every supported server (SERVERS=...)
	scripts/matrix $(SERVERS)

test-clients: build server ## Test Spring, the Python, Node and Go clients, and the monitoring
	clients/test

test-suite: SERVERS = 7.0 8 valkey
test-suite: build server ## Run the libraries' shared suite on Redis 7.0, Redis 8 and Valkey (SERVERS=...)
	MATRIX_COMMAND=clients/suite/run scripts/matrix $(SERVERS)

test-audit: build server ## Require no mismatch from correct writers in every language (AUDITS=100000)
	CACHEGUARD_AUDITS=$(or $(AUDITS),100000) clients/suite/run -k test_correct_writers -s

test-databases: build server ## Test the change-log follower on PostgreSQL 18, MySQL 8 and 9, and MariaDB (ROUNDS=20, SEED=n)
	$(seed) CACHEGUARD_ROUNDS=$(or $(ROUNDS),20) scripts/databases $(DATABASES)

test-install: build server ## Load the module from the archive and from a fresh clone
	scripts/test-install

test-arm64: ## Build for arm64 Linux, and run the unit tests under qemu
	@scripts/need cc libclang cc-arm64 qemu-aarch64
	scripts/test-arm64

bench: build server ## Measure beside GET, Lua and, given REDISBLOOM_SO, RedisBloom (RUN=name for a part)
	@scripts/need valgrind
	ulimit -n $$(ulimit -Hn); cargo bench --locked --bench bench -- $(RUN)

bench-clients: build server ## Measure the libraries beside plain GET and SETEX (RUN=language for one)
	clients/bench $(RUN)

install: build ## Install the library, redis.conf and the licence under PREFIX
	install -d "$(DESTDIR)$(PREFIX)/lib" "$(DESTDIR)$(PREFIX)/share/cacheguard"
	install -m 755 "$(CACHEGUARD_MODULE)" "$(DESTDIR)$(PREFIX)/lib"
	install -m 644 redis.conf LICENSE "$(DESTDIR)$(PREFIX)/share/cacheguard"

dist: build ## Pack the same three files into a versioned archive in dist/
	mkdir -p "$(DIST)/$(PACKAGE)"
	cp "$(CACHEGUARD_MODULE)" redis.conf LICENSE "$(DIST)/$(PACKAGE)"
	tar -czf "$(DIST)/$(PACKAGE).tar.gz" -C "$(DIST)" "$(PACKAGE)"
	rm -r "$(DIST)/$(PACKAGE)"

demo: build server ## Compare the defences on SQLite (RUN=name for one run, TRACE=file to replay)
	cargo build --release --locked --lib --examples
	"$(BUILT)/examples/demo" $(RUN)

lint: ## Run rustfmt, clippy, the check of imports and shellcheck
	@scripts/need cc libclang shellcheck
	cargo fmt --all --check
	cargo clippy --locked --all-targets -- -D warnings
	cargo clippy --locked --package cacheguard-fuzz --no-default-features -- -D warnings
	cargo test --locked --test imports
	shellcheck -x -P SCRIPTDIR .ci/run scripts/* clients/test clients/lint clients/setup.sh \
		clients/bench clients/suite/run clients/python/test clients/python/tools/drive \
		clients/spring/build-driver clients/spring/shop/run

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16
