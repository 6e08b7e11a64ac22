//! Stands between the object_store crate and its HTTP client. It turns the crate's `timeout`, which is for a whole
//! request, into one on silence, and gives a failure that may pass the status that the crate retries.

use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use async_trait::async_trait;
use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use hyper::{Method, StatusCode};
use object_store::client::{
    ClientConfigKey, ClientOptions, HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
    HttpResponseBody, HttpService, ReqwestConnector,
};
use regex_lite::Regex;

use super::deadline::{Deadline, no_answer};

/// The client does not tell how far an upload is, so it gets one more timeout for each so many bytes. One that the
/// peer stops taking ends sooner, by the client's TCP_USER_TIMEOUT.
const UPLOAD_BYTES_PER_TIMEOUT: usize = 512 << 10;

#[derive(Debug)]
pub struct Connector(pub Deadline);

#[derive(Debug)]
struct Service {
    client: HttpClient,
    deadline: Deadline,
}

struct LimitedBody {
    body: HttpResponseBody,
    deadline: Deadline,
    /// Runs only while the reader waits, so a slow reader is not taken for a slow store.
    timer: Option<Pin<Box<dyn Future<Output = HttpError> + Send + Sync>>>,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let timeout = options.get_config_value(&ClientConfigKey::Timeout).map(|text| humantime::parse_duration(&text));
        let timeout =
            timeout.transpose().map_err(|why| object_store::Error::Generic { store: "timeout", source: why.into() })?;
        let client = ReqwestConnector::default().connect(&options.clone().with_timeout_disabled())?;
        let mut deadline = self.0.clone();
        deadline.timeout = timeout.unwrap_or(deadline.timeout);
        Ok(HttpClient::new(Service { client, deadline }))
    }
}

/// Waits for `count` timeouts, or for a stop. Each request has a timer of its own, so that one that hangs is not hidden
/// by others that move.
async fn expiry(deadline: Deadline, count: u32) -> HttpError {
    let timeout = deadline.timeout.saturating_mul(count);
    let (kind, why) = match tokio::time::timeout(timeout, deadline.failure(Deadline::interrupt)).await {
        Ok(stopped) => (HttpErrorKind::Unknown, stopped.to_string()),
        Err(_) => (HttpErrorKind::Timeout, no_answer(timeout)),
    };
    HttpError::new(kind, std::io::Error::other(why))
}

/// S3 sends 200 before it has carried out a bulk delete or joined an upload's parts, and 400 for an upload that
/// paused. Azure sends 202 for a batch of deletes.
fn may_pass(body: &[u8]) -> bool {
    static CODES: LazyLock<Regex> = LazyLock::new(|| {
        let codes = "SlowDown|InternalError|ServiceUnavailable|RequestTimeout|ServerBusy|OperationTimedOut";
        Regex::new(&format!("<Code>(?:{codes})</Code>")).expect("the pattern is valid")
    });
    CODES.is_match(&String::from_utf8_lossy(body))
}

#[async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (is_post, timeouts) =
            (request.method() == Method::POST, 1 + request.body().content_length() / UPLOAD_BYTES_PER_TIMEOUT);
        let response = tokio::select! {
            biased;
            error = expiry(self.deadline.clone(), timeouts as u32) => return Err(error),
            response = self.client.execute(request) => response?,
        };
        self.deadline.extend();
        let (mut head, body) = response.into_parts();
        let mut body = HttpResponseBody::new(LimitedBody { body, deadline: self.deadline.clone(), timer: None });
        if (is_post && head.status.is_success()) || head.status == StatusCode::BAD_REQUEST {
            let bytes = body.bytes().await?;
            if may_pass(&bytes) {
                head.status = StatusCode::SERVICE_UNAVAILABLE;
            }
            body = bytes.into();
        }
        Ok(HttpResponse::from_parts(head, body))
    }
}

impl Body for LimitedBody {
    type Data = Bytes;
    type Error = HttpError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, HttpError>>> {
        let Self { body, deadline, timer } = self.get_mut();
        let polled = match Pin::new(body).poll_frame(context) {
            Poll::Pending => {
                let timer = timer.get_or_insert_with(|| Box::pin(expiry(deadline.clone(), 1)));
                timer.as_mut().poll(context).map(|error| Some(Err(error)))
            }
            frame => {
                deadline.extend();
                frame
            }
        };
        timer.take_if(|_| polled.is_ready());
        polled
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
