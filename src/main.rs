//! The `dayroll` binary. docs/architecture.md shows how the modules fit together.

mod cli;
mod config;
mod export;
mod generate;
mod http;
mod infer;
mod sample;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The OpenSSL that is compiled in does not know where this system keeps its certificate authorities. A user's own
/// choice is left alone, since the probe would add the system's to it.
#[cfg(feature = "vendored")]
fn find_certificate_authorities() {
    use openssl_probe::{ENV_CERT_DIR, ENV_CERT_FILE};
    if [ENV_CERT_FILE, ENV_CERT_DIR].iter().all(|name| std::env::var_os(name).is_none_or(|value| value.is_empty())) {
        // SAFETY: `main` has started no thread yet, so nothing else reads the environment.
        unsafe { openssl_probe::try_init_openssl_env_vars() };
    }
}

/// Skips the exit handlers, in which the allocator gives its memory back in thousands of small calls.
fn exit(status: i32) -> ! {
    drop(std::io::Write::flush(&mut std::io::stdout()));
    // SAFETY: it takes any status, and the command has closed its files.
    unsafe { libc::_exit(status) }
}

fn main() {
    #[cfg(feature = "vendored")]
    find_certificate_authorities();
    dayroll_io::memory::TRIM.get_or_init(|| || mimalloc::collect(true));
    exit(cli::main())
}
