//! Tests of how requests become keys and fingerprints.

use proptest::prelude::*;

use super::*;
use crate::model::action::Signature;
use crate::model::digest::Salt;
use crate::testing::samples::{effect, policy};
use crate::testing::seeds::seeded;

const JSON: &[(&str, &str)] = &[("content-type", "application/json")];
const FORM: &[(&str, &str)] = &[("content-type", "application/x-www-form-urlencoded")];
const URL: &str = "https://a.test/v1/c/cus_1";

/// Builds a policy with one route, which has this key template and `more` lines of settings.
fn policy_with(template: &str, more: &str) -> Policy {
    policy(&format!(
        "[[routes]]\nhost = 'a.test'\nprefix = '/v1/c/{{c}}'\naction_type = 't'\nkey_template = '{template}'\n{more}"
    ))
}

/// Returns the request's key, or the reason why it is refused.
fn key(policy: &Policy, url: &str, headers: &[(&str, &str)], body: &str) -> Result<String, String> {
    effect(policy, url, headers, body.as_bytes())
        .map(|effect| effect.key.to_string())
        .map_err(|refusal| refusal.reason.clone())
}

/// Checks the table in `docs/reference/keys.md`. If a row's key changed, effects that users have
/// already performed would no longer be recognised.
#[test]
fn the_documented_vectors_hold() {
    let page = include_str!("../../../../docs/reference/keys.md");
    let rows: Vec<_> = page
        .lines()
        .skip_while(|line| *line != "## Vectors")
        .filter(|line| line.starts_with("| `"))
        .collect();
    assert!(rows.len() >= 12);
    for row in rows {
        let cells: Vec<_> = row.split('|').map(|cell| cell.trim().trim_matches('`')).collect();
        assert_eq!(
            key(&policy_with(cells[1], ""), &format!("{URL}?page=2"), FORM, cells[2]).as_deref(),
            Ok(cells[3]),
            "{row}"
        );
    }
}

#[test]
fn a_field_that_is_not_one_plain_value_gives_no_key() {
    let policy = policy_with("{a}", "");
    let long = format!(r#"{{"a": "{}"}}"#, "x".repeat(1025));
    for (headers, body, why) in [
        (JSON, "{}", "is missing"),
        (JSON, "", "is missing"),
        (JSON, "[1]", "is missing"),
        (JSON, r#"{"a": null}"#, "is null"),
        (JSON, r#"{"a": " "}"#, "is empty"),
        (JSON, r#"{"a": 1, "\u0061": 1}"#, "is repeated"),
        (JSON, r#"{"a": [1]}"#, "is a list or an object"),
        (JSON, r#"{"a": 1e3}"#, "exponent"),
        (JSON, &long, "longer than 1024 bytes"),
        (JSON, r#"{"a": "\ud800"}"#, "not UTF-8"),
        (FORM, "a=1&a=2", "is repeated"),
        (FORM, "a=1&a[]=2", "is a list or an object"),
        (FORM, "a=%ff", "not UTF-8"),
        (&[("content-type", "text/plain")], "a=1", "neither JSON nor a form"),
    ] {
        let reason = key(&policy, URL, headers, body).unwrap_err();
        assert!(reason.contains(why), "{body}: {reason}");
    }
    assert!(
        key(&policy_with("{@query.q}", ""), &format!("{URL}?q=1&%71=2"), &[], "")
            .unwrap_err()
            .contains("is repeated")
    );
    assert!(
        key(&policy_with("{@header.x}", ""), URL, &[("x", "1"), ("x", "1")], "")
            .unwrap_err()
            .contains("is repeated")
    );
}

/// Whether two requests, each given as a URL suffix and a body, have the same fingerprint.
fn is_same(policy: &Policy, headers: &[(&str, &str)], [first, second]: [(&str, &str); 2]) -> bool {
    let fingerprint = |(query, body): (&str, &str)| {
        effect(policy, &format!("{URL}{query}"), headers, body.as_bytes()).unwrap().fingerprint
    };
    fingerprint(first) == fingerprint(second)
}

#[test]
fn a_fingerprint_ignores_spelling_and_nothing_else() {
    let policy = policy_with("{id}", "");
    let first = ("?a=1&b=2", r#"{"id": 7, "n": 1.10, "list": [1, 2]}"#);
    for (other, expected) in [
        (("/?b=2&a=%31", r#"{ "list":[1,2],"n":1.1,"id":" 7" }"#), true),
        (("?a=1&b=3", first.1), false),
        (("/x?a=1&b=2", first.1), false),
        ((first.0, r#"{"id": 7, "n": "1.10", "list": [1, 2]}"#), false),
        ((first.0, r#"{"id": 7, "n": 1.10, "list": [2, 1]}"#), false),
        ((first.0, r#"{"id": 7, "n": 1.10000000000000000001, "list": [1, 2]}"#), false),
        ((first.0, r#"{"id": 7, "n": 1.10, "n": 9, "list": [1, 2]}"#), false),
    ] {
        assert_eq!(is_same(&policy, JSON, [first, other]), expected, "{other:?}");
    }
    assert!(is_same(&policy, FORM, [("", "id=7&to=a+b"), ("", "to=a%20b&id=7")]));
    assert!(!is_same(&policy, FORM, [("", "id=7&to=a&to=b"), ("", "id=7&to=b&to=a")]));
}

#[test]
fn match_fields_narrows_the_body_but_keeps_the_keys_own_fields() {
    let policy = policy_with("{a}:{b}", "match_fields = ['sum']");
    let first = ("", r#"{"a": "x:y", "b": "z", "sum": {"eur": 1}, "nonce": 1}"#);
    assert!(is_same(
        &policy,
        JSON,
        [first, ("", r#"{"a": "x:y", "b": "z", "sum": {"eur": 1}, "nonce": 2}"#)]
    ));
    assert!(!is_same(&policy, JSON, [first, ("", r#"{"a": "x:y", "b": "z", "sum": {"eur": 2}}"#)]));
    assert!(!is_same(&policy, JSON, [first, ("", r#"{"a": "x", "b": "y:z", "sum": {"eur": 1}}"#)]));
    assert!(!is_same(&policy, JSON, [first, ("?test=1", first.1)]));
    assert!(!is_same(&policy, FORM, [("", "a=1&b=2&sum[eur]=1"), ("", "a=1&b=2&sum[eur]=2")]));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_value_has_one_key_in_json_in_a_form_and_in_a_claim(value in "\\PC{1,20}") {
        let policy = policy_with("{a}", "");
        let json = serde_json::json!({"a": value}).to_string();
        let form = format!("a={}", percent_encoding::utf8_percent_encode(&value, percent_encoding::NON_ALPHANUMERIC));
        let claimed = value.parse::<Key>().ok().map(|key| key.to_string());
        prop_assert_eq!(key(&policy, URL, JSON, &json).ok(), claimed.clone());
        prop_assert_eq!(key(&policy, URL, FORM, &form).ok(), claimed);
    }

    #[test]
    fn a_body_is_read_as_json_exactly_when_it_is_json(body in r#"([\[\]{},:]|"a"|"\\n"|1|-0\.50|01|true|nul| |'|//){1,9}"#) {
        let is_json = serde_json::from_str::<serde_json::Value>(&body).is_ok();
        let read = effect(&policy_with("fixed", ""), URL, JSON, body.as_bytes()).unwrap();
        prop_assert_eq!(matches!(read.document, Document::Json(_)), is_json);
    }
}

#[test]
fn an_operation_header_that_format_1_did_not_record_is_never_taken_for_the_same() {
    let salt = Salt(Default::default());
    let target = &[("x-amz-target", "DynamoDB_20120810.DeleteItem")];
    for (template, headers, likeness) in [
        ("{@fingerprint}", JSON, Comparison::Same),
        ("{@fingerprint}", target, Comparison::OtherOperation),
        ("{@header.X-Amz-Target}:{@fingerprint}", target, Comparison::Same),
    ] {
        let request = effect(&policy_with(template, ""), URL, headers, b"{}").unwrap();
        let recorded = Signature { details: None, ..request.signature(None, &salt) };
        assert_eq!(request.compare(&recorded, None, &salt), likeness, "{template}");
    }
}

#[test]
fn a_malformed_body_hides_no_field_that_a_rule_reads() {
    let body = r#"{"to": "ada", "token": "tok_1", "x": NaN}"#;
    let unread = effect(&policy_with("{@path.c}", ""), URL, JSON, body.as_bytes()).unwrap();
    assert!(unread.texts().any(|text| text == "tok_1"));
    for reader in [
        "lookalike = { same = ['to'] }",
        "undo = { method = 'POST', url = 'https://a.test/undo', form = { to = '{@request.to}' } }",
    ] {
        let reason = key(&policy_with("{@path.c}", reader), URL, JSON, body).unwrap_err();
        assert!(reason.contains("invalid JSON"), "{reader}: {reason}");
    }
}
