//! Turns a stored response, or a durable run's recording, back into a response for a client.

use http::{HeaderMap, HeaderValue, Response, header};
use http_body_util::BodyExt;

use super::body::{self, MemoryBudget};
use super::{headers, spelling};
use crate::gateway::state::Gateway;
use crate::ledger::rows::Recording;
use crate::model::ids::RunId;
use crate::model::limits::Limits;
use crate::model::refusal::{Code, Refusal};
use crate::model::response::StoredResponse;
use crate::model::text::shell_word;
use crate::policy::recording::RecordingKey;
use crate::protocol::body::coding;
use crate::upstream::{Body, BufferedBody};

/// Builds the replays for one request.
#[derive(Clone, Copy)]
pub struct Replayer<'a> {
    pub gateway: &'a Gateway,
    pub budget: &'a MemoryBudget,
    pub limits: &'a Limits,
    pub request_headers: &'a HeaderMap,
}

impl Replayer<'_> {
    /// The caller has counted `stored` against the budget.
    pub fn stored(self, stored: &StoredResponse) -> Result<Response<Body>, Refusal> {
        let Some((response, trailers)) = stored.decode() else {
            return Err(Refusal::new(
                Code::StoreUnavailable,
                "the stored response cannot be read",
                "Run `continuum verify`.",
            ));
        };
        let (mut head, mut body) = response.into_parts();
        spelling::set_aside(&mut head);
        headers::strip_response(&mut head);
        // The first client may have accepted a compression that this client does not.
        if !coding::accepts(self.request_headers, &head.headers)
            && let Ok(decoded) = body::run_parser(&head.headers, &body, || {
                coding::decode(&head.headers, &body, self.limits.decompressed_body)
            })
        {
            body = self.budget.reserve(decoded.len())?.attach(decoded.into_owned().into());
            head.headers.remove(header::CONTENT_ENCODING);
            head.headers.remove(header::CONTENT_LENGTH);
        }
        head.headers.insert("idempotent-replayed", HeaderValue::from_static("true"));
        Ok(Response::from_parts(head, BufferedBody { bytes: body, trailers }.boxed()))
    }

    /// Reads a recording from the store. A damaged one is refused, because asking the model again
    /// would change the agent's decisions without anyone having chosen that.
    pub async fn recorded(
        self,
        run: &RunId,
        recording: &Recording,
        key: RecordingKey,
    ) -> Result<Response<Body>, Refusal> {
        let size = usize::try_from(recording.recorded.bytes).unwrap_or(usize::MAX);
        let reading = self.budget.reserve(size)?;
        let digest = recording.recorded.reply;
        let read = self.gateway.store.read(move |snapshot| {
            Ok(snapshot.attachment(digest)?.and_then(|sealed| key.open(&sealed)))
        });
        let stored = read.await?.ok_or_else(|| damaged(run, recording))?;
        let mut response = self.stored(&stored.owned_by(|bytes| reading.attach(bytes)))?;
        response.headers_mut().insert("continuum-recording", recording.number.into());
        Ok(response)
    }
}

fn damaged(run: &RunId, recording: &Recording) -> Refusal {
    Refusal::new(
        Code::StoreUnavailable,
        format!("recording {} of the run '{run}' cannot be read", recording.number),
        format!(
            "Nothing was sent. Run `continuum verify`, or go on without it: `continuum recordings {} --drop-after {}`.",
            shell_word(run.as_str()),
            recording.number - 1
        ),
    )
}
