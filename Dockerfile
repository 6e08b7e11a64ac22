FROM rust:1.95-slim-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ libclang-dev libcurl4-openssl-dev libssl-dev make pkg-config zlib1g-dev \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
# RocksDB compiles from source, which is slow; the cache mounts make that a one-time cost.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked && cp target/release/dayroll /usr/local/bin/

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libcurl4 libssl3 libstdc++6 zlib1g \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 dayroll \
    && useradd --uid 10001 --gid dayroll --home-dir /data --no-create-home dayroll \
    && install -d -o dayroll -g dayroll /data
COPY --from=build /usr/local/bin/dayroll /usr/local/bin/
COPY LICENSE /usr/share/doc/dayroll/
# By number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
WORKDIR /data
EXPOSE 9464
ENTRYPOINT ["dayroll"]
CMD ["--help"]
