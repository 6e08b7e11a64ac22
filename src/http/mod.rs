//! The server on `http.listen`: metrics and probes for anyone, and the page and its API for those with access.

mod access;
mod api;
mod page;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::{StatusCode, header};
use axum::routing::get;
use axum::{Router, middleware};
use dayroll_engine::telemetry;
use dayroll_io::flag::Flag;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::timeout;

use crate::config::Config;

const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_CONNECTIONS: usize = 256;
/// For a request's head, and for the wait for the next one.
const HEAD_TIME_LIMIT: Duration = Duration::from_secs(5);
/// A connection takes requests for this long, and then has as long to finish, so that no client can hold one.
const CONNECTION_TIME_LIMIT: Duration = Duration::from_secs(30);

async fn accept(listener: tokio::net::TcpListener, routes: Router) {
    let room = Arc::new(tokio::sync::Semaphore::new(MAX_CONNECTIONS));
    let mut http = hyper::server::conn::http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME_LIMIT).max_buf_size(MAX_HEAD_BYTES);
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        let service = TowerToHyperService::new(routes.clone());
        let mut connection = Box::pin(http.serve_connection(TokioIo::new(stream), service));
        tokio::spawn(async move {
            if timeout(CONNECTION_TIME_LIMIT, &mut connection).await.is_err() {
                connection.as_mut().graceful_shutdown();
                let _ = timeout(CONNECTION_TIME_LIMIT, connection).await;
            }
            drop(place)
        });
    }
}

/// Serves on `runtime` until that ends. Returns the address, which has the real port where 0 was asked for.
pub fn serve(
    runtime: &tokio::runtime::Handle,
    config: &Arc<Config>,
    (ready, stuck): (&Flag, &Flag),
) -> Result<SocketAddr> {
    let listener = TcpListener::bind(config.listen)
        .with_context(|| format!("cannot listen on {}; choose another `http.listen`", config.listen))?;
    listener.set_nonblocking(true)?;
    let (address, recorder) = (listener.local_addr()?, PrometheusBuilder::new().install_recorder()?);
    let (clock, ready) = (config.job.clock.clone(), ready.clone());
    let metrics = async move || {
        telemetry::before_scrape(clock.now());
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], recorder.render())
    };
    let probe = |holds: bool, [yes, no]: [&'static str; 2]| {
        if holds { (StatusCode::OK, yes) } else { (StatusCode::SERVICE_UNAVAILABLE, no) }
    };
    let [stuck, also_stuck] = [stuck.clone(), stuck.clone()];
    let readiness = async move || probe(ready.is_set() && !stuck.is_set(), ["ready\n", "not ready\n"]);
    let liveness = async move || probe(!also_stuck.is_set(), ["ok\n", "the worker is stuck\n"]);
    let routes = page::routes()
        .nest("/api/v1", api::routes(&config.job))
        .route_layer(middleware::from_fn_with_state(config.clone(), access::guard))
        .route("/metrics", get(metrics))
        .route("/healthz", get(liveness))
        .route("/readyz", get(readiness));
    let _inside = runtime.enter();
    runtime.spawn(accept(tokio::net::TcpListener::from_std(listener)?, routes));
    tracing::info!("serving the page, metrics and probes on http://{address}");
    Ok(address)
}
