//! `/metrics`, `/healthz` and `/readyz`.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use metrics_exporter_prometheus::PrometheusBuilder;

/// Serves on `runtime` until that ends. Returns the address, which has the real port where 0 was asked for.
pub fn serve(
    runtime: &tokio::runtime::Handle,
    address: SocketAddr,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; choose another `http.listen`"))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let recorder = PrometheusBuilder::new().install_recorder()?;
    let metrics = async move || ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], recorder.render());
    let readiness = async move || {
        if is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness));
    let _inside = runtime.enter();
    runtime.spawn(axum::serve(tokio::net::TcpListener::from_std(listener)?, routes).into_future());
    Ok(address)
}
