//! Tests that field declarations match their readers, and that diagnostics are safe to print.

use serde_json::{Value, json};

use super::fields::Shape;
use super::top_level::TOP_LEVEL;
use super::{Format, compile};

/// Returns a valid config that has one instance of every table.
fn config_with_every_table() -> Value {
    let on_request = json!({"field": "amount", "above": 1});
    let on_response = json!({"status": 200});
    let cert = json!({"certificate": "a.pem", "key": "a.key"});
    json!({
        "routes": {
            "host": "a.test", "action_type": "charge", "key_template": "{id}",
            "when": on_request, "risk_when": on_request, "lookalike": {},
            "aws_sigv4": {}, "client_cert": cert,
            "success_when": on_response, "failure_when": on_response, "retry_when": on_response,
            "example": {},
            "undo": {
                "url": "https://a.test/", "when": on_response, "already_undone_when": on_response,
                "success_when": on_response, "failure_when": on_response, "retry_when": on_response,
            },
            "probe": {
                "url": "https://a.test/{key}",
                "occurred_when": on_response, "absent_when": on_response,
            },
        },
        "allow": {"host": "b.test", "when": on_request, "aws_sigv4": {}, "client_cert": cert},
        "caps": {"name": "a", "action_types": "charge", "max": 1},
        "deny": {"host": "c.test", "when": on_request},
        "agents": {"NAME": {"networks": "10.0.0.0/24"}},
        "upstream_proxy": {"url": "http://proxy.test:3128"},
        "ca": {"certificate": "ca.pem", "key": "ca.key"},
        "operators": {"NAME": {"token": "${TOKEN}"}},
        "approvals": {},
        "prune": {},
        "plans": {},
        "watch": {},
        "revalidate": {},
    })
}

/// Returns a JSON pointer to each field that is declared in `shape`, which lies at `pointer`.
fn declared_fields(shape: &Shape, pointer: &str) -> Vec<String> {
    match shape {
        Shape::Table(table) => table
            .fields()
            .flat_map(|field| {
                let pointer = format!("{pointer}/{}", field.name);
                declared_fields(&field.shape, &pointer).into_iter().chain([pointer])
            })
            .collect(),
        Shape::List(item) => declared_fields(item, pointer),
        Shape::Map(value) => declared_fields(value, &format!("{pointer}/NAME")),
        Shape::Either(shapes) => {
            shapes.iter().flat_map(|shape| declared_fields(shape, pointer)).collect()
        }
        _ => Vec::new(),
    }
}

/// No reader accepts `[[[]]]`, or a template with a lone brace, so a field that does is not being read.
#[test]
fn every_declared_field_is_read() {
    let compile = |config: &Value| compile("test", config.to_string().as_bytes(), Format::Json);
    compile(&config_with_every_table()).unwrap();

    for pointer in declared_fields(&Shape::Table(&TOP_LEVEL), "") {
        let (table, name) = pointer.rsplit_once('/').unwrap();
        let mut config = config_with_every_table();
        let Some(fields) = config.pointer_mut(table) else {
            panic!("add the table {table} to `config_with_every_table`");
        };
        fields[name] = if name == "json" { json!("{") } else { json!([[[]]]) };
        let is_read = compile(&config).is_err();
        assert!(is_read || name == "$schema", "{pointer} is declared but never read");
    }
}

fn error_in(text: &str, format: Format) -> String {
    compile("gateway", text.as_bytes(), format).unwrap_err().to_string()
}

#[test]
fn an_error_has_its_place_cause_line_and_fix() {
    let expected = "\
gateway:2:1: an allow rule has no field `hots`
  |
2 | hots = 'a.test'
  | ^
  |
  = fix: did you mean `host`?";
    assert_eq!(error_in("[[allow]]\nhots = 'a.test'", Format::Toml), expected);
}

#[test]
fn a_file_that_may_hold_a_secret_is_not_quoted() {
    assert!(!error_in("[agents.a]\ntoken = hunter2", Format::Toml).contains("hunter2"));
}

#[test]
fn a_long_line_is_clipped_around_the_mistake() {
    let padding = "x".repeat(10_000);
    let config = format!(r#"{{"$schema": "{padding}", "denny": "{padding}"}}"#);
    let error = error_in(&config, Format::Json);
    assert!(error.lines().all(|line| line.len() <= 130), "{error}");

    let lines: Vec<_> = error.lines().collect();
    assert_eq!(lines[2].find("\"denny"), lines[3].find('^'), "{error}");
}

#[test]
fn no_line_makes_an_error_long_or_puts_a_control_character_in_it() {
    let pieces =
        ["x", " ", "\t", "\x1b[2J", "\u{9b}", "\u{202e}", "\u{200d}", "\u{301}", "漢", "🦀", "\""];
    for seed in 0..2000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut noise = || -> String {
            (0..random.usize(..4))
                .map(|_| pieces[random.usize(..pieces.len())].repeat(random.usize(..200)))
                .collect()
        };
        let ending = ["", "\n", "}"][seed as usize % 3];
        let config = format!("{}{{/* {} */ \"\\u001b\": 1 {}{ending}", noise(), noise(), noise());
        for format in [Format::Json, Format::Toml] {
            let error = error_in(&config, format);
            let is_unsafe = |c: char| c != '\n' && (c.is_control() || c == '\u{202e}');
            assert!(!error.contains(is_unsafe), "seed {seed}: {error:?}");
            assert!(error.lines().skip(1).all(|line| line.chars().count() < 400), "seed {seed}");
        }
    }
}
