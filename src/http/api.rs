//! `/api/v1`. docs/page.md is its contract.

use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::{Path, RawQuery, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use dayroll_core::error::{NotFound, Usage, not_found, quoted, usage};
use dayroll_core::period::Grain;
use dayroll_engine::command::analysis::Analyst;
use dayroll_engine::command::{lookup, status};
use dayroll_engine::job::Job;
use dayroll_engine::model::{AsOf, Figure, Model, Question};
use serde_json::{Value, json};
use tokio::sync::Semaphore;

const MOST_PERIODS: i32 = 400;

/// Requests at work at once. The others wait, so that a flood cannot take the pipeline's cores and memory.
static WORKERS: Semaphore = Semaphore::const_new(8);

struct Query(Vec<(String, String)>);

impl Query {
    fn parse(text: Option<String>, known: &[&str]) -> Result<Self> {
        let pairs: Vec<_> = url::form_urlencoded::parse(text.unwrap_or_default().as_bytes()).into_owned().collect();
        if let Some((name, _)) = pairs.iter().find(|(name, _)| !known.contains(&name.as_str())) {
            return Err(usage(format!("there is no parameter {}; give {}", quoted(name), known.join(" or "))));
        }
        Ok(Self(pairs))
    }

    fn all(&self, name: &str) -> Vec<String> {
        self.0.iter().filter(|(own, _)| own == name).map(|(_, value)| value.clone()).collect()
    }
}

fn respond(code: StatusCode, body: &Value) -> Response {
    (code, [(header::CONTENT_TYPE, "application/json")], body.to_string()).into_response()
}

pub fn failure(code: StatusCode, why: &str) -> Response {
    respond(code, &json!({ "error": why }))
}

/// Reading the state blocks, so it is kept off the thread that answers probes. `None` is not ready yet.
async fn answer(work: impl FnOnce() -> Result<Option<Value>> + Send + 'static) -> Response {
    let place = WORKERS.acquire().await;
    let outcome = tokio::task::spawn_blocking(|| (work(), drop(place)).0).await;
    match outcome.unwrap_or_else(|panic| Err(panic.into())) {
        Ok(Some(body)) => respond(StatusCode::OK, &body),
        Ok(None) => failure(StatusCode::ACCEPTED, "it is being counted; ask again in a moment"),
        Err(error) if error.is::<Usage>() => failure(StatusCode::BAD_REQUEST, &format!("{error:#}")),
        Err(error) if error.is::<NotFound>() => failure(StatusCode::NOT_FOUND, &format!("{error:#}")),
        Err(error) => failure(StatusCode::SERVICE_UNAVAILABLE, &format!("{error:#}")),
    }
}

fn find<'a>(job: &'a Job, name: &str) -> Result<&'a dyn Model> {
    job.model(name).map_err(|error| not_found(error.to_string()))
}

fn describe(job: &Job, model: &dyn Model) -> Value {
    let periodic = job.periodic(model.name()).expect("it is the job's");
    let period = periodic.as_ref().map(|model| model.grain());
    let mut described = json!({
        "name": model.name(), "kind": model.kind(), "key": model.key_names(), "period": period,
        "horizons": null, "arrays": null,
    });
    periodic.into_iter().flat_map(|model| model.describe()).for_each(|(name, part)| described[name] = part);
    described
}

async fn rows(State(analyst): State<Arc<Analyst>>, Path(name): Path<String>, RawQuery(query): RawQuery) -> Response {
    answer(move || {
        let (query, model) = (Query::parse(query, &["key", "date"])?, find(&analyst.job, &name)?);
        let date = query.all("date").pop().map(|date| date.parse().map_err(|why| usage(format!("date: {why}"))));
        let as_of = date.transpose()?.map_or(AsOf::Now, AsOf::EndOf);
        let rows = lookup::rows(&analyst.job, &analyst.state, model.name(), &query.all("key"), as_of)?;
        Ok(Some(json!({ "rows": rows })))
    })
    .await
}

/// `where` is `COLUMN=VALUE`.
fn question(query: &Query) -> Result<Question> {
    let (by, metric) = (query.all("by").pop(), query.all("metric").pop());
    let mut question = Question { by, metric, ..Question::default() };
    for filter in query.all("where") {
        let (column, value) = filter.split_once('=').ok_or_else(|| usage("where: expected COLUMN=VALUE"))?;
        question.filters.entry(column.to_owned()).or_default().insert(value.to_owned());
    }
    Ok(question)
}

/// `path` has the model's name, and then a rollup's table if that is asked for.
fn counted(analyst: &Arc<Analyst>, path: &[String], query: Option<String>, figure: Figure) -> Result<Option<Value>> {
    let model = analyst.job.periodic(find(&analyst.job, &path[0])?.name())?;
    let model = model.ok_or_else(|| not_found(format!("{} is no cumulative model", path[0])))?;
    let is_hourly = model.grain() == Grain::Hour;
    ensure!(!is_hourly || figure != Figure::Retention, not_found("a model of hours has no cohorts"));
    let known: &[&str] = match figure {
        Figure::Summary => &["last", "by", "where", "metric"],
        Figure::Retention => &["last", "by", "where"],
        Figure::Rollup => &["last"],
    };
    let query = Query::parse(query, known)?;
    let last = query.all("last").pop().map_or(Some(90), |text| text.parse().ok());
    let last = last.filter(|last| (1..=MOST_PERIODS).contains(last));
    let last = last.ok_or_else(|| usage(format!("last: expected a number from 1 to {MOST_PERIODS}")))?;
    let question = Question { rollup: path.get(1).cloned(), ..question(&query)? };
    analyst.count(&model, question, last)?.map(|count| Ok((count.figures)(figure, last)?.into())).transpose()
}

pub fn routes(job: &Arc<Job>) -> Router {
    let status =
        async |State(analyst): State<Arc<Analyst>>| answer(move || Ok(Some(json!(status::read(&analyst.job)?)))).await;
    let models = async |State(analyst): State<Arc<Analyst>>| {
        let job = &analyst.job;
        let models = Vec::from_iter(job.models().map(|model| describe(job, model)));
        respond(StatusCode::OK, &json!({ "models": models, "timezone": job.calendar.name() }))
    };
    let count = |figure: Figure| {
        get(
            async move |State(analyst): State<Arc<Analyst>>,
                        Path(path): Path<Vec<String>>,
                        RawQuery(query): RawQuery| {
                answer(move || counted(&analyst, &path, query, figure)).await
            },
        )
    };
    Router::new()
        .route("/status", get(status))
        .route("/models", get(models))
        .route("/models/{model}/rows", get(rows))
        .route("/models/{model}/summary", count(Figure::Summary))
        .route("/models/{model}/retention", count(Figure::Retention))
        .route("/models/{model}/rollups/{table}", count(Figure::Rollup))
        .with_state(Arc::new(Analyst::new(job.clone())))
}
