//! `/metrics`, `/healthz` and `/readyz`.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use metrics_exporter_prometheus::PrometheusBuilder;

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_CONNECTIONS: usize = 256;
/// For a whole exchange, so that a slow client cannot hold a connection.
const TIME_LIMIT: Duration = Duration::from_secs(5);

async fn accept(listener: tokio::net::TcpListener, routes: Router) {
    let room = Arc::new(tokio::sync::Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let mut http = hyper::server::conn::http1::Builder::new();
        let exchange = http
            .keep_alive(false)
            .max_buf_size(MAX_HEAD_BYTES)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes.clone()));
        tokio::spawn(async move { (tokio::time::timeout(TIME_LIMIT, exchange).await, drop(place)) });
    }
}

/// Serves on `runtime` until that ends. Returns the address, which has the real port where 0 was asked for.
pub fn serve(
    runtime: &tokio::runtime::Handle,
    address: SocketAddr,
    is_ready: impl Fn() -> bool + Clone + Send + Sync + 'static,
    before_scrape: impl Fn() + Clone + Send + Sync + 'static,
) -> Result<SocketAddr> {
    let listener = TcpListener::bind(address)
        .with_context(|| format!("cannot listen on {address}; choose another `http.listen`"))?;
    listener.set_nonblocking(true)?;
    let address = listener.local_addr()?;
    let recorder = PrometheusBuilder::new().install_recorder()?;
    let metrics = async move || {
        before_scrape();
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], recorder.render())
    };
    let readiness = async move || {
        if is_ready() { (StatusCode::OK, "ready\n") } else { (StatusCode::SERVICE_UNAVAILABLE, "not ready\n") }
    };
    let routes = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness));
    let _inside = runtime.enter();
    runtime.spawn(accept(tokio::net::TcpListener::from_std(listener)?, routes));
    Ok(address)
}
