//! The page's files, built into the binary.

use axum::Router;
use axum::http::header;
use axum::routing::get;

const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 15] = [
    ("/", "text/html; charset=utf-8", include_str!("index.html")),
    ("/page/style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("/page/main.js", SCRIPT, include_str!("main.js")),
    ("/page/common.js", SCRIPT, include_str!("common.js")),
    ("/page/charts.js", SCRIPT, include_str!("charts.js")),
    ("/page/retention.js", SCRIPT, include_str!("retention.js")),
    ("/page/metrics.js", SCRIPT, include_str!("metrics.js")),
    ("/page/filters.js", SCRIPT, include_str!("filters.js")),
    ("/page/draw.js", SCRIPT, include_str!("draw.js")),
    ("/page/csv.js", SCRIPT, include_str!("csv.js")),
    ("/page/values.js", SCRIPT, include_str!("values.js")),
    ("/page/time.js", SCRIPT, include_str!("time.js")),
    ("/page/health.js", SCRIPT, include_str!("health.js")),
    ("/page/lookup.js", SCRIPT, include_str!("lookup.js")),
    ("/page/chart.umd.min.js", SCRIPT, include_str!("vendor/chart.umd.min.js")),
];

pub fn routes() -> Router {
    let add = |routes: Router, (path, kind, text)| {
        routes.route(path, get(async move || ([(header::CONTENT_TYPE, kind)], text)))
    };
    FILES.into_iter().fold(Router::new(), add)
}
