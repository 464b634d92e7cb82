//! The rules of time, on rows in memory and a clock that the test moves.

use std::sync::Arc;

use super::rows::Rows;
use crate::ledger::actions::dispatch::{Attempt, Dispatch, DispatchOutcome};
use crate::ledger::actions::settle::Settle;
use crate::ledger::operator::resolve::{Resolve, VerdictError, Witness};
use crate::model::action::{Cause, Settlement, Status, Verdict};
use crate::model::ids::{GatewayId, Nonce, RunId};
use crate::model::refusal::Code;
use crate::model::response::StoredResponse;
use crate::model::time::Timestamp;
use crate::testing::samples::{effect, policy};

const GATEWAY: GatewayId = GatewayId([1; 8]);
const TIMEOUT: i64 = 60_000;
const SETTLE_TIME: i64 = 30_000;

impl Rows {
    /// Dispatches a request for one fixed key, under a route with `settings`.
    fn request_under(&mut self, settings: &str, amount: u32) -> DispatchOutcome<Attempt> {
        let policy = policy(&format!(
            "[[routes]]\nhost='a.test'\naction_type='t'\nkey_template='{{id}}'\nclaim='auto'\n{settings}"
        ));
        let body = format!(r#"{{"id": 1, "amount": {amount}}}"#);
        let effect = Arc::new(effect(&policy, "https://a.test/", &[], body.as_bytes()).unwrap());
        let id = Nonce::from_random(fastrand::u128(..).to_be_bytes());
        self.commit(&Dispatch::new(id, Arc::new(policy), effect, RunId::fallback(), GATEWAY))
    }

    fn send(&mut self, amount: u32) -> Attempt {
        match self.request_under("", amount) {
            DispatchOutcome::Send(attempt) => attempt,
            other => panic!("not sent: {other:?}"),
        }
    }

    fn answer_under(&mut self, settings: &str, amount: u32) -> Result<&'static str, Code> {
        match self.request_under(settings, amount) {
            DispatchOutcome::Send(_) => Ok("send"),
            DispatchOutcome::Replay { .. } => Ok("replay"),
            DispatchOutcome::Recorded { .. } => Ok("recorded"),
            DispatchOutcome::Wait(_) => Ok("wait"),
            DispatchOutcome::Measure(_) => Ok("measure"),
            DispatchOutcome::Revalidate(_) => Ok("revalidate"),
            DispatchOutcome::Refuse(refusal) | DispatchOutcome::Hold(refusal) => Err(refusal.code),
        }
    }

    fn settle(&mut self, attempt: &Attempt, outcome: Settlement) -> Status {
        let response = Some(StoredResponse::new(
            http::StatusCode::OK,
            &http::HeaderMap::new(),
            b"done",
            &http::HeaderMap::new(),
        ));
        self.commit(&Settle {
            outcome,
            response,
            ..Settle::unanswered(attempt.clone(), Cause::Response)
        })
        .unwrap()
    }

    fn verdict(
        &mut self,
        attempt: &Attempt,
        verdict: Verdict,
        looked_at: i64,
    ) -> Result<(), VerdictError> {
        let (action_id, attempt, looked_at) =
            (attempt.subject.action_id, attempt.number, Timestamp(looked_at));
        self.commit(&Resolve {
            action_id,
            verdict,
            attempt,
            looked_at,
            witness: Witness::Person { force: false },
            external_id: None,
            note: None,
            operator: None,
        })
    }

    /// Makes an attempt that went unanswered and was then judged not to have occurred.
    fn written_off(&mut self, amount: u32) -> Attempt {
        let attempt = self.send(amount);
        self.now += TIMEOUT + SETTLE_TIME + 1;
        self.verdict(&attempt, Verdict::NotOccurred, self.now).unwrap();
        attempt
    }
}

#[test]
fn later_decisions_use_the_dispatch_record_and_not_todays_config() {
    let mut rows = Rows::default();
    let attempt = rows.send(10);
    rows.now = TIMEOUT;
    assert_eq!(rows.answer_under("timeout = '1s'", 10), Ok("wait"));
    rows.settle(&attempt, Settlement::Completed);
    assert_eq!(rows.answer_under("match_fields = []", 99), Err(Code::PayloadMismatch));
    assert_eq!(rows.answer_under("match_fields = []\naccount_headers = ['x']", 10), Ok("replay"));
}

#[test]
fn an_attempt_is_unknown_once_it_is_overdue_or_its_gateway_is_dead() {
    for (now, gateway_died) in [(TIMEOUT + 1, false), (0, true), (i64::MAX / 2, false)] {
        let mut rows = Rows::default();
        rows.send(10);
        rows.now = now;
        rows.known_dead.extend(gateway_died.then_some(GATEWAY));
        assert_eq!(rows.answer_under("", 10), Err(Code::OutcomeUnknown));
        let sweep = rows.sweep().unwrap();
        assert_eq!([rows.commit(&sweep).len(), rows.commit(&sweep).len()], [1, 0]);
        assert!(rows.sweep().is_none());
        assert_eq!(rows.answer_under("", 10), Err(Code::OutcomeUnknown));
    }
}

#[test]
fn a_late_success_completes_the_action_with_its_own_request_and_nothing_undoes_it() {
    for later in [Settlement::Failed, Settlement::Retry, Settlement::Unknown, Settlement::Completed]
    {
        let mut rows = Rows::default();
        let first = rows.written_off(10);
        let second = rows.send(20);
        assert_eq!(rows.settle(&first, Settlement::Completed), Status::Completed);
        assert_eq!(rows.settle(&second, later), Status::Completed);
        assert_eq!(rows.answer_under("", 10), Ok("replay"));
        assert_eq!(rows.answer_under("", 20), Err(Code::PayloadMismatch));
    }
}

#[test]
fn an_earlier_attempts_failure_does_not_free_the_current_one() {
    for stale in [Settlement::Failed, Settlement::Retry] {
        let mut rows = Rows::default();
        let first = rows.written_off(10);
        rows.send(10);
        assert_eq!(rows.settle(&first, stale), Status::InFlight);
        assert_eq!(rows.answer_under("", 10), Ok("wait"));
    }
}

#[test]
fn a_settlement_that_is_committed_twice_does_not_free_the_next_attempt() {
    let mut rows = Rows::default();
    let unsent = rows.send(10);
    assert_eq!(rows.settle(&unsent, Settlement::Retry), Status::Started);
    let next = rows.send(10);
    assert_eq!(rows.settle(&unsent, Settlement::Retry), Status::InFlight);
    assert_eq!(rows.actions[&next.subject.action_id].attempts, 1);
}

#[test]
fn a_verdict_that_frees_a_key_counts_only_if_the_look_began_once_the_upstream_was_quiet() {
    for verdict in [Verdict::NotOccurred, Verdict::Compensated] {
        let mut rows = Rows::default();
        let attempt = rows.send(10);
        assert_eq!(rows.verdict(&attempt, verdict, 0), Err(VerdictError::InFlight));
        rows.settle(&attempt, Settlement::Unknown);
        rows.now = 10 * TIMEOUT;
        assert!(matches!(
            rows.verdict(&attempt, verdict, TIMEOUT + SETTLE_TIME),
            Err(VerdictError::TooEarly(_))
        ));
        assert_eq!(rows.verdict(&attempt, verdict, TIMEOUT + SETTLE_TIME + 1), Ok(()));
    }
}

#[test]
fn a_verdict_on_an_earlier_attempt_is_refused() {
    let mut rows = Rows::default();
    let first = rows.written_off(10);
    rows.send(10);
    rows.now += 10 * TIMEOUT;
    assert_eq!(
        rows.verdict(&first, Verdict::NotOccurred, rows.now),
        Err(VerdictError::OtherAttempt { looked_at: 1, latest: 2 })
    );
    assert_eq!(rows.answer_under("", 10), Err(Code::OutcomeUnknown));
}

#[test]
fn a_resend_must_be_over_within_the_window_that_its_first_dispatch_recorded() {
    let keyed =
        |window: &str| format!("idempotency_header = 'Key'\nidempotency_window = '{window}'");
    let last_moment = 600_000 - TIMEOUT - SETTLE_TIME - 1;
    for (first, then, now, expected) in [
        (keyed("10m"), keyed("10m"), last_moment, Ok("send")),
        (keyed("10m"), keyed("10m"), last_moment + 1, Err(Code::OutcomeUnknown)),
        (keyed("10m"), keyed("23h"), last_moment + 1, Err(Code::OutcomeUnknown)),
        (String::new(), keyed("23h"), TIMEOUT + 1, Err(Code::OutcomeUnknown)),
        (keyed("23h"), String::new(), TIMEOUT + 1, Err(Code::OutcomeUnknown)),
    ] {
        let mut rows = Rows::default();
        rows.request_under(&first, 10);
        rows.now = now;
        assert_eq!(rows.answer_under(&then, 10), expected, "{first} then {then} at {now}");
    }
}
