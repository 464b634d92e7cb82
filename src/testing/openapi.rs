//! Properties that drafting from an OpenAPI document must have for any input. The property tests
//! below and the fuzz target in `tests/fuzz/openapi.rs` both check them.

use crate::config::{Format, compile, decode};
use crate::model::text::printable;
use crate::policy::Policy;
use crate::policy::suggest::openapi::{Api, Filter, draft};

/// Checks that `input` is either rejected or gives a config that loads with no warning, that the
/// config has just the rules that were counted, and that a second run adds nothing. Returns how many
/// rules are in force.
pub fn drafts_load(input: &[u8]) -> u64 {
    let (text, _) = decode(input);
    let server = "https://given.test".parse().expect("it is a plain URL");
    let read = |server| Api::read(&text, server, &Filter::default());
    let Ok(api) = read(None).or_else(|_| read(Some(&server))) else { return 0 };
    let first = draft(&api, &Policy::default(), |_| false);
    assert!(first.text.split('\n').all(|line| printable(line) == line), "{}", first.text);

    let policy = load(&first.text);
    assert_eq!(policy.allows.len() as u64, first.allows, "{}", first.text);
    assert_eq!(policy.routes.len() as u64, first.routes, "{}", first.text);
    assert_eq!(policy.types.len(), policy.routes.len(), "two routes share their keys");
    assert!(policy.denies.is_empty() && policy.connect_to.is_empty());
    assert!(policy.routes.iter().all(|route| route.key_template.always_uses_fingerprint()));

    // Each rule that is commented out loads too, once a person has put it in force.
    for block in first.text.split("\n\n").filter(|block| block.contains("\n# [[")) {
        let policy = load(&block.replace("\n# ", "\n"));
        assert_eq!(policy.egress_rules().count(), 1, "{block}");
    }

    let second = draft(&api, &policy, |heading| first.text.lines().any(|line| line == heading));
    assert_eq!(second.text, "");
    first.allows + first.routes
}

fn load(config: &str) -> Policy {
    let compiled = compile("drafted.toml", config.as_bytes(), Format::Toml)
        .unwrap_or_else(|diagnostic| panic!("{diagnostic}\n{config}"));
    assert!(compiled.warnings.is_empty(), "{:?}", compiled.warnings);
    compiled.value
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use http::HeaderMap;
    use proptest::prelude::*;
    use proptest::test_runner::TestRunner;
    use serde_json::{Value, json};

    use super::*;
    use crate::policy::rules::matching::Ruling;
    use crate::testing::samples::request_head;
    use crate::testing::seeds::seeded;

    const HOSTILE_TEXT: &str = r#"(a|Id|é|\n|\r|\[\[allow\]\]|## OpenAPI: |"|\\|\x1b|\x7f|\x00|\u{fffd}|\u{202e}| |\{|\}){0,6}"#;
    const PATH: &str = r#"(/(a|A|b|\{id\}|\{x\})){1,3}(/|\.json|:do|\{id\}|\{|\}|\*|%41|%2f|%|;|\.\.|\?q|ß|SS|"| |\u{a0}|\n){0,2}"#;
    const HEADER: &str = "Idempotency-Key|Authorization|X-Account|x-account|Cookie|TE|X-Date|a b|";
    const REFERENCE: &str = "#/components/schemas/(Order|Loop|None)|#|#/paths|other.yaml";
    const SERVER: &str =
        r"https://a\.test(/v1|/\{v\}|:\{port\}|/%2f)?|http://\[::1\]:8|/v2|\{none\}|";

    fn operation() -> impl Strategy<Value = Value> {
        let server = prop::option::weighted(0.2, SERVER);
        let headers = prop::collection::vec(HEADER, 0..3);
        (HOSTILE_TEXT, HOSTILE_TEXT, headers, REFERENCE, server).prop_map(
            |(id, text, headers, reference, server)| {
                let schema = json!({"$ref": reference, "properties": {&text: {"type": "string"}}});
                let body = json!({"content": {"application/json": {"schema": schema}}});
                let parameters = headers.iter().map(|name| json!({"in": "header", "name": name}));
                json!({
                    "operationId": id,
                    "summary": text,
                    "servers": Vec::from_iter(server.map(|url| json!({"url": url}))),
                    "parameters": Vec::from_iter(parameters),
                    "requestBody": body,
                    "responses": {"200": body},
                })
            },
        )
    }

    fn document() -> impl Strategy<Value = String> {
        let item = prop::collection::btree_map("get|head|post|put|patch|trace", operation(), 1..3);
        let paths = prop::collection::btree_map(PATH, item, 1..6);
        (HOSTILE_TEXT, SERVER, paths).prop_map(|(title, url, paths)| {
            let variables = json!({"v": {"default": title}, "port": {"default": 8443}});
            let order = json!({"$ref": "#/components/schemas/Order"});
            let properties = json!({"id": {"type": "string"}, "parent": order});
            json!({
                "openapi": "3.1.0",
                "info": {"title": title},
                "servers": [{"url": url, "variables": variables}],
                "paths": paths,
                "components": {"schemas": {
                    "Order": {"allOf": [order, {"properties": properties}]},
                    "Loop": {"$ref": "#/components/schemas/Loop"},
                }},
            })
            .to_string()
        })
    }

    fn runner(cases: u32) -> TestRunner {
        TestRunner::new(ProptestConfig { cases, ..seeded() })
    }

    #[test]
    fn whatever_is_drafted_loads_even_from_a_damaged_document() {
        let rules = Cell::new(0);
        let damage = (any::<prop::sample::Index>(), any::<u8>());
        let result = runner(600).run(&(document(), damage), |(document, (place, byte))| {
            rules.set(rules.get() + drafts_load(document.as_bytes()));
            // JSON is YAML too, and the marker in front makes it be read as such.
            let mut yaml = format!("--- {document}").into_bytes();
            *place.get_mut(&mut yaml) = byte;
            drafts_load(&yaml);
            Ok(())
        });
        result.unwrap();
        assert!(rules.get() > 500, "too few documents gave rules: {}", rules.get());
    }

    /// Returns the line of the rule that lets a request out, or `None` if the request is refused.
    fn admitting_line(policy: &Policy, method: &str, path: &str) -> Option<usize> {
        let head = request_head(method, &format!("https://a.test{path}"), &HeaderMap::new());
        match policy.rule_on(&head.unwrap()).ok()? {
            Ruling::Guard(route, _) => Some(route.rule.line),
            Ruling::Pass(allow, _) => Some(allow.rule.line),
            Ruling::Preliminary(..) | Ruling::Learn(_) => None,
        }
    }

    #[test]
    fn a_draft_never_takes_a_request_from_a_rule_with_a_safeguard() {
        let path = r"/(a|b|\{x\})(/(a|b|\{y\}))?";
        let operations = prop::collection::btree_map(path, "get|post", 1..6);
        let table = r"\[\[allow\]\]|\[\[routes\]\]\naction_type = 't'\nkey_template = 'k'";
        let safeguard = r"rate = '1/s'|agents = 'x'|when = \{ field = '@query\.q', equals = 1 \}";
        let old_rule = (table, r"a\.test|\*\.test", "path|prefix", path, "GET|POST", safeguard);
        let result = runner(2000).run(&(operations, old_rule), |(operations, old_rule)| {
            let (table, host, field, path, method, safeguard) = old_rule;
            let matching = format!("host = '{host}'\n{field} = '{path}'\nmethods = '{method}'");
            let config =
                format!("agents.x.networks = '10.0.0.0/8'\n{table}\n{matching}\n{safeguard}\n");
            let paths = operations.into_iter().map(|(path, method)| (path, json!({method: {}})));
            let document = json!({"openapi": "3.0.3", "paths": Value::from_iter(paths)});
            let server = "https://a.test".parse().unwrap();
            let api = Api::read(&document.to_string(), Some(&server), &Filter::default()).unwrap();

            let before = load(&config);
            let after = load(&format!("{config}{}", draft(&api, &before, |_| false).text));
            let whole_scope = load(&format!("[[allow]]\n{matching}"));
            for first in ["/a", "/b", "/c"] {
                for path in ["", "/a", "/b", "/c"].map(|second| format!("{first}{second}")) {
                    if admitting_line(&whole_scope, &method, &path).is_some() {
                        let [old, new] =
                            [&before, &after].map(|policy| admitting_line(policy, &method, &path));
                        prop_assert!(new == old || new.is_none(), "{method} {path}");
                    }
                }
            }
            Ok(())
        });
        result.unwrap();
    }
}
