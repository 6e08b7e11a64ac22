# Each target first installs what it needs and this machine lacks, saying so. See scripts/setup.

# With test hooks on, and in a folder of its own so that target/release/dayroll stays as shipped.
CHECKED = --release --locked --features test-hooks --target-dir target/test --config scripts/checked.toml

.PHONY: help build wheel demo demo-kafka test test-slow test-all compat samples chaos fuzz lint bench
.NOTPARALLEL:

help:
	@echo 'make build       build target/release/dayroll'
	@echo 'make wheel       build dist/dayroll-*.whl, and try it in a new environment'
	@echo 'make demo        from generated events to actives by country, with no broker'
	@echo 'make demo-kafka  run it live on a throwaway Apache Kafka broker'
	@echo 'make test        run the tests, with Kafka, PostgreSQL, S3, Spark, Kubernetes, dbt and Chromium; ARGS=NAME picks some'
	@echo 'make test-slow   run the slow ones that it leaves out, with Airflow, Dagster and Iceberg on Spark'
	@echo 'make test-all    both'
	@echo 'make compat      build the last release, upgrade from it, and check that all it offered remains'
	@echo 'make samples     have the last release write its stored samples, for make test'
	@echo 'make chaos       10,000 simulated clusters, then a real one through 200 faults, and 50 backfills in stages'
	@echo 'make fuzz        fuzz each parser and encoder; ARGS="SECONDS TARGET" picks how long and which'
	@echo 'make lint        check formatting and lints'
	@echo 'make bench       compare with the peers and the targets; ARGS=--quick for a tenth of the size'

build:
	@scripts/setup build
	scripts/cargo build --release --locked

wheel:
	@scripts/setup wheel
	scripts/wheel build

demo: build
	target/release/dayroll demo --product

demo-kafka: build
	@scripts/setup kafka
	scripts/kafka with scripts/demo-kafka

# Compiles first, so that the servers do not idle through the build.
test:
	@scripts/setup build kafka postgres s3 readers deploy dbt browser python
	scripts/cargo test $(CHECKED) --no-run
	scripts/kafka with scripts/postgres with scripts/s3 with \
		sh -c 'scripts/cargo test $(CHECKED) "$$@" && scripts/pytest "$$@"' sh $(ARGS)

test-slow:
	@scripts/setup build kafka postgres s3 readers deploy dbt browser frameworks
	scripts/cargo test $(CHECKED) --no-run
	scripts/kafka with scripts/postgres with scripts/s3 with \
		sh -c 'scripts/cargo test $(CHECKED) --test integration -- --ignored "$$@" && scripts/pytest --frameworks "$$@"' sh $(ARGS)

test-all: test test-slow

compat:
	@scripts/setup build kafka postgres s3 readers deploy
	scripts/release
	scripts/cargo test $(CHECKED) --test compat --no-run
	scripts/kafka with scripts/postgres with scripts/s3 with scripts/cargo test $(CHECKED) --test compat $(ARGS)

samples:
	@scripts/setup build readers
	scripts/release
	STORE_SAMPLES=1 scripts/cargo test $(CHECKED) --test compat samples::

chaos:
	@scripts/setup build kafka postgres s3 readers
	SIMULATION_SEEDS=0..10000 scripts/cargo test $(CHECKED) --lib -- --nocapture simulation::the_tables
	CHAOS_FAULTS=200 scripts/postgres with scripts/s3 with scripts/cargo test $(CHECKED) --test integration -- --nocapture \
		cluster::chaos stages::faults::the_tables

fuzz:
	@scripts/setup build fuzz
	scripts/fuzz $(or $(ARGS),60)

lint:
	@scripts/setup build lint
	scripts/lint

bench:
	@scripts/setup build kafka postgres s3 bench
	scripts/cargo build --release --locked --bin dayroll --example bare
	scripts/kafka with scripts/postgres with scripts/s3 with scripts/bench $(ARGS)
