//! Tests the fold and the spread of staleness against simple models, on seeded random histories.

use std::collections::BTreeSet;

use super::facts::from_words;
use super::state::RunState;
use super::validation::{FileStates, ValidationContext, Validity, World, validate};
use crate::model::event::{Event, Fact, Origin};
use crate::model::ids::RunId;
use crate::model::report::ReviewScope;
use crate::model::time::Timestamp;

fn fact(line: &str) -> Fact {
    let words: Vec<_> = line.split(' ').map(String::from).collect();
    from_words(&words[0], &words[1..]).unwrap()
}

fn event(sequence: u64, origin: Origin, fact: Fact) -> Event {
    Event {
        run_id: RunId::fallback(),
        sequence,
        prev_hash: None,
        timestamp: Timestamp(0),
        origin,
        fact,
    }
}

fn fold(lines: impl IntoIterator<Item: AsRef<str>>) -> RunState {
    let mut state = RunState::default();
    for (sequence, line) in (1..).zip(lines) {
        state.apply(&event(sequence, Origin::Human, fact(line.as_ref())));
    }
    state
}

/// Validates `state` with the versions in `env`, and returns the ids of the items that have
/// `status`.
fn ids_with_validity(
    state: &RunState,
    env: &[(String, &str)],
    status: Validity,
) -> BTreeSet<String> {
    let env =
        env.iter().map(|(name, version)| (name.parse().unwrap(), (*version).into())).collect();
    let world = World { env, ..World::default() };
    let context = ValidationContext {
        world: &world,
        files: &FileStates::new(),
        now: Timestamp(0),
        checks_model: true,
    };
    let checks = validate(state, &context).into_iter().filter(|check| check.status == status);
    checks.filter_map(|check| Some(check.component_id?.to_string())).collect()
}

#[test]
fn a_state_that_was_stored_at_any_point_folds_on_to_the_same_bytes() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut whole = RunState::default();
        let mut stored = RunState::default();
        for sequence in 1..=60 {
            let a = random.u8(..3);
            let b = random.u8(..3);
            let lines = [
                format!("goal g{a}"),
                format!("progress total={}", 50 + a),
                format!("work t{a} failed={}", b == 0),
                format!("task t{a}"),
                format!("dependency d{a} version={b}"),
                format!("evidence e{a} source=d{b}"),
                format!("finding f{a} evidence=e{b},f{b} confidence={}", random.f64()),
                format!("decision x{a} evidence=f{b}"),
                format!("step s{a} depends_on=s{b} evidence=x{b}"),
                format!("approval a{a} status=granted expires_at=2030-01-0{}T00:00:00Z", b + 1),
                format!("model m{a}"),
                format!("assumption m{a}"),
                format!("retract evidence:e{a}"),
                format!("risk r{a}"),
            ];
            let fact = match lines.get(random.usize(..=lines.len())) {
                Some(line) => fact(line),
                None => Fact::ReviewConfirmed {
                    scope: vec![ReviewScope::Facts],
                    through: random.u64(..sequence),
                },
            };
            let event = event(
                sequence,
                random.choice([Origin::Human, Origin::ExternalAgent]).unwrap(),
                fact,
            );
            whole.apply(&event);
            // The second state gets each event after a round trip through the log's JSON, and now and
            // then makes such a trip itself, as at a checkpoint.
            stored.apply(&serde_json::from_slice(&serde_json::to_vec(&event).unwrap()).unwrap());
            if random.u8(..4) == 0 {
                stored = serde_json::from_slice(&serde_json::to_vec(&stored).unwrap()).unwrap();
            }
        }
        assert_eq!(
            serde_json::to_string(&stored).unwrap(),
            serde_json::to_string(&whole).unwrap(),
            "seed {seed}"
        );
    }
}

#[test]
fn exactly_what_rests_on_a_changed_dependency_is_stale_until_it_is_derived_again() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut lines: Vec<_> = (0..3).map(|n| format!("dependency d{n} version=1")).collect();
        let mut citable = Vec::new();
        // The ids that rely on `d0`, at any depth, and the lines that recorded them.
        let mut tainted = BTreeSet::from(["d0".to_owned()]);
        let mut tainted_lines = Vec::new();
        for kind in ["evidence", "finding", "decision", "step"] {
            for number in 0..5 {
                let id = format!("{kind}{number}");
                let mut pick = || random.choice(&citable).cloned().unwrap();
                let (field, cited) = match kind {
                    "evidence" => ("source", vec![format!("d{}", number % 3)]),
                    _ => ("evidence", vec![pick(), pick()]),
                };
                lines.push(format!("{kind} {id} {field}={}", cited.join(",")));
                if cited.iter().any(|name| tainted.contains(name)) {
                    tainted.insert(id.clone());
                    tainted_lines.extend(lines.last().cloned());
                }
                if kind != "step" {
                    citable.push(id);
                }
            }
        }
        tainted.remove("d0");
        let env: Vec<_> =
            (0..3).map(|n| (format!("d{n}"), if n == 0 { "2" } else { "1" })).collect();
        let stale = |lines: &[String]| ids_with_validity(&fold(lines), &env, Validity::Stale);
        assert_eq!(stale(&lines), tainted, "seed {seed}");

        lines.push("dependency d0 version=2".into());
        for line in tainted_lines {
            assert_eq!(stale(&lines), tainted, "seed {seed}");
            tainted.remove(line.split(' ').nth(1).unwrap());
            lines.push(line);
        }
        assert_eq!(stale(&lines), BTreeSet::new(), "seed {seed}");
    }
}

#[test]
fn a_long_line_of_steps_needs_no_stack_and_a_circle_is_named() {
    let first = ["dependency d version=1".to_owned(), "step s0 evidence=d".into()];
    let state = fold(
        first.into_iter().chain((1..20_000).map(|n| format!("step s{n} depends_on=s{}", n - 1))),
    );
    assert_eq!(ids_with_validity(&state, &[("d".into(), "2")], Validity::Stale).len(), 20_000);

    let circle = fold([
        "finding a evidence=b",
        "finding b evidence=a",
        "evidence same",
        "finding same evidence=same",
    ]);
    assert_eq!(Vec::from_iter(ids_with_validity(&circle, &[], Validity::Conflicted)), ["a", "b"]);
}

#[test]
fn a_plan_that_is_sent_whole_is_fresh_in_any_order() {
    let plan = r#"plan units=[{"id":"c","depends_on":"b"},{"id":"b","depends_on":"a"},{"id":"a","evidence":"d"}]"#;
    let lines = ["dependency d version=1", plan, "dependency d version=2", plan];
    let stale = |lines: &[&str]| {
        ids_with_validity(&fold(lines), &[("d".into(), "2")], Validity::Stale).len()
    };
    assert_eq!([stale(&lines[..3]), stale(&lines)], [3, 0]);
}
