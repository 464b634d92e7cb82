//! Answers a guarded request in a dry run, in place of sending it.
//!
//! The ledger is a copy, in which the effect is marked as completed. So a repeat is replayed and a
//! cap fills, as they would in a real run.

use http::Response;

use super::{GuardedResponse, GuardedTask};
use crate::gateway::telemetry::handling::Handling;
use crate::gateway::telemetry::tally::{Rehearsed, RehearsedVerdict};
use crate::ledger::actions::settle::Settle;
use crate::ledger::refusals;
use crate::model::action::{Cause, Settlement, Status};
use crate::model::refusal::Refusal;
use crate::model::response::StoredResponse;
use crate::store::Permit;
use crate::upstream::full_body;

impl GuardedTask {
    pub(super) async fn answer_with_example(
        self,
        permit: Permit,
    ) -> Result<GuardedResponse, Refusal> {
        let attempt = permit.attempt().clone();
        let subject = attempt.subject.clone();
        let effect = &self.dispatch.effect;
        if let Some(tally) = &self.gateway.tally {
            tally.list(match attempt.skipped_approval {
                true => Rehearsed::of(
                    effect,
                    RehearsedVerdict::Hold,
                    Some("it needs an approval".into()),
                ),
                false => Rehearsed::of(effect, RehearsedVerdict::Send, None),
            });
        }
        let example = effect.route.example.as_ref().filter(|_| effect.is_replayable);
        let example =
            example.map(|example| (example.status, example.response_to(effect, self.tool_call())));
        let stored = example.as_ref().map(|(status, (headers, body))| {
            StoredResponse::new(*status, headers, body.as_bytes(), &Default::default())
        });
        let unanswered = Settle::unanswered(attempt, Cause::Response);
        self.gateway
            .store
            .settle(Settle { outcome: Settlement::Completed, response: stored, ..unanswered })
            .await;

        let Some((status, (headers, body))) = example else {
            return Err(refusals::dry_run(subject));
        };
        let mut response = Response::new(full_body(body));
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        response.headers_mut().insert("continuum-dry-run", http::HeaderValue::from_static("true"));
        Ok(GuardedResponse::new(response, Handling::Example, subject, Status::Completed))
    }
}
