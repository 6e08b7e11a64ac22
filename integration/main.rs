//! Black-box tests: each runs the `dayroll` binary in a scratch folder and reads what it published.
//! `make test` starts the broker that they need; `make test ARGS=NAME` picks some.

mod support;

mod snapshots;
