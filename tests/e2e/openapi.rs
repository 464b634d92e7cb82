//! `init --openapi`.

use serde_json::{Value, json};

use crate::harness::*;

const CONFIG: &str = ".continuum/gateway.toml";
const SENT: &str = "200 completed";
const REPLAYED: &str = "200 replayed";
const DENIED: &str = "403 request_denied";

const SHOP: &str = r##"openapi: 3.1.0
info: {title: Shop}
servers:
  - url: "https://{region}.shop.test:{port}/v1/"
    variables: {region: {default: eu}, port: {default: 443}}
paths:
  /customers/{customer}/charges:
    parameters:
      - $ref: "#/components/parameters/Store"
    get: {tags: [Charges], summary: List charges}
    post:
      tags: [Charges]
      operationId: createCharge
      parameters:
        - {in: header, name: Idempotency-Key}
        - {in: header, name: X-Request-Id}
      requestBody: &charge
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Charge"}
      responses:
        200:
          <<: *charge
          description: Charged
  /settings:
    put: {tags: [Settings]}
    delete: {tags: [Settings]}
    patch: {tags: [Settings]}
  /files:
    post:
      tags: [Files]
      servers: [{url: "https://files.shop.test"}]
components:
  securitySchemes:
    key: {type: apiKey, in: header, name: X-Shop-Login}
  parameters:
    Store: {in: header, name: X-Store}
  schemas:
    Charge:
      allOf:
        - $ref: "#/components/schemas/Charge"
        - properties:
            id: {type: [string, "null"]}
            customer_id: {type: string}
            order_id: {type: string}
            refund_of: {$ref: "#/components/schemas/Charge"}
"##;

/// Returns a document for `https://a.test` with operations such as `POST /users`.
fn document(operations: &[&str]) -> Value {
    let mut document = json!({"openapi": "3.0.3", "servers": [{"url": "https://a.test"}]});
    for operation in operations {
        let (method, path) = operation.split_once(' ').unwrap();
        document["paths"][path][method.to_lowercase()] = json!({});
    }
    document
}

fn init(world: &World, document: impl ToString, flags: &str) -> Ran {
    world.write("api", document.to_string());
    world.run(&format!("init --openapi api {flags}"))
}

/// Returns the action type or the refusal that a request gets, or else `allowed`.
fn ruling(world: &World, request: &str) -> String {
    let facts = world.run(&format!("check --json {request}")).exits(0).json();
    ["action_type", "code", "verdict"].iter().find_map(|name| facts[name].as_str()).unwrap().into()
}

/// Returns the config with the lines of each wrapped comment joined.
fn unwrapped(world: &World) -> String {
    world.read(CONFIG).replace("\n##  ", "")
}

#[test]
fn drafted_rules_stop_repeats_and_swallow_no_distinct_effect() {
    let (world, upstream) = (
        World::new(""),
        Upstream::scripted(|_: &Message, number| {
            respond(200, &format!(r#"{{"id": "ch_{number}"}}"#))
        }),
    );
    init(&world, SHOP, &format!("--server {}", upstream.url("/v1"))).exits(0);
    assert_eq!(world.run("check").exits(0).stderr, "");
    let gateway = world.gateway("");
    let charge = |customer: &str, amount: u32| {
        Call::post(&upstream.url(&format!("/v1/customers/{customer}/charges")))
            .json(format!(r#"{{"customer_id": "c1", "order_id": "7", "amount": {amount}}}"#))
    };
    let settings = |method, body: &str| Call::new(method, &upstream.url("/v1/settings")).body(body);
    let list = || Call::get(&upstream.url("/v1/customers/c1/charges"));
    let steps = [
        (charge("c1", 10).header("Idempotency-Key: a").header("X-Request-Id: 1"), SENT),
        (charge("c1", 10).header("Idempotency-Key: b").header("X-Request-Id: 2"), REPLAYED),
        (charge("c1", 20), SENT),
        (charge("c2", 10), SENT),
        (charge("c1", 10).header("X-Store: paris"), SENT),
        (settings("PUT", "a"), SENT),
        (settings("PUT", "b"), SENT),
        (settings("PUT", "a"), SENT),
        (settings("DELETE", ""), SENT),
        (settings("DELETE", ""), SENT),
        (settings("PATCH", "a"), SENT),
        (settings("PATCH", "a"), REPLAYED),
        (list(), "200"),
        (list(), "200"),
        (settings("POST", "a"), DENIED),
        (Call::get(&upstream.url("/v1/customers/c1")), DENIED),
    ];
    for (number, (call, expected)) in steps.iter().enumerate() {
        assert_eq!(gateway.send(call).outcome(), *expected, "step {number}");
    }
    // Another account is refused, and is not given the first account's receipt.
    assert!(gateway.send(&charge("c1", 10).header("X-Shop-Login: other")).status() >= 400);
    assert_eq!(upstream.hits(), 12);
    assert_eq!(upstream.seen()[0].header("idempotency-key").unwrap().len(), 36);
    assert!(world.actions()[0]["external_id"].as_str().unwrap().starts_with("ch_"));
    assert!(unwrapped(&world).contains("Candidates for the key: {order_id}"));
}

#[test]
fn each_run_adds_only_what_is_new() {
    let world = World::empty();
    init(&world, SHOP, "--tag charges").exits(0).says("added 1 allow and 1 route");
    let first = world.read(CONFIG);
    init(&world, SHOP, "--tag Charges").exits(0).says("already covers 2 operations");
    assert_eq!(world.read(CONFIG), first);
    assert_eq!(ruling(&world, "PUT https://eu.shop.test/v1/settings"), "request_denied");

    // A rule is known without its heading, and a heading keeps a removed rule from coming back.
    let allow =
        &first[first.find("\n[[allow]]").unwrap()..first.find("\n## OpenAPI: POST").unwrap()];
    world.configure(&first.replace(allow, "\n").replace("## OpenAPI: POST", "## Mine:"));
    let summary = init(&world, SHOP, "--json --path /v1/settings --path /customers/{id}").json();
    let counts = ["allows", "routes", "already_covered"].map(|name| &summary["openapi"][name]);
    assert_eq!(counts, [0, 3, 2]);
    init(&world, SHOP, "--tag files,settings").exits(0).says("0 allows and 1 route");
    assert_eq!(ruling(&world, "POST https://files.shop.test/files"), "shop.create_file");

    init(&world, SHOP, "--tag files,charge")
        .exits(2)
        .says("no operation has the tag `charge`; try Charges");
    init(&world, SHOP, "--path /setting").exits(2).says("such as `/settings`");
    init(&world, SHOP, "--tag files --path /settings").exits(2).says("both --tag and --path");
    world.run("init --tag files").exits(2).says("--openapi");
}

#[test]
fn the_server_comes_from_the_document_or_the_flag() {
    for (own, flags, expected) in [
        (json!(null), "--server https://b.test/v2/", "https://b.test/v2"),
        (json!("/api/v3"), "--server http://localhost:8080", "http://localhost:8080/api/v3"),
        (json!("/api/v3"), "--server https://b.test/v2", "https://b.test/v2"),
        (json!("https://{tenant}.a.test"), "--server https://me.a.test", "https://me.a.test"),
        (json!("https://me:hunter2@A.test:443/v1?key=hunter2"), "", "https://a.test/v1"),
    ] {
        let (world, mut api) = (World::new(""), document(&["GET /users"]));
        api["servers"][0]["url"] = own;
        init(&world, api, flags).exits(0).says(&format!("for {expected};"));
        assert_eq!(ruling(&world, &format!("GET {expected}/users")), "allowed");
        assert!(!world.read(CONFIG).contains("hunter2"));
    }
    for (own, cause) in [
        (json!(null), "names no server"),
        (json!("/v1"), "`/v1` is relative"),
        (json!("https://{tenant}.a.test"), "`tenant` has no default"),
        (json!("https://*.a.test"), "plain host name"),
    ] {
        let mut api = document(&["GET /users"]);
        api["servers"][0]["url"] = own;
        init(&World::on_file(), api, "").exits(2).says(cause).says("--server https://");
    }
    let world = World::new("");
    init(&world, SHOP, "--server https://staging.test").exits(0).says("lack its base path /v1");
    assert_eq!(ruling(&world, "POST https://files.shop.test/files"), "host_denied");
}

#[test]
fn a_rule_that_would_match_too_much_is_commented_out_or_says_so() {
    let world = World::new("");
    let api = document(&[
        "GET /compare/{base}...{head}",
        "DELETE /calls/{sid}.json",
        "POST /jobs/{name}:cancel",
        "GET /messages/send",
        "POST /users/{id}",
        "POST /users/{name}",
        "POST /Users/{id}",
        "POST /users/{id}:ban",
        "GET /a/../b",
    ]);
    init(&world, api, "")
        .exits(0)
        .says("0 allows and 1 route")
        .says("7 rules commented out")
        .says("no rule for GET /a/../b");
    for request in
        ["GET /compare/a...b", "DELETE /calls/1.json", "POST /jobs/1:delete", "GET /messages/send"]
    {
        assert_eq!(ruling(&world, &request.replace(' ', " https://a.test")), "request_denied");
    }
    for comment in [
        "it matches every POST /jobs/{name}.",
        "only letter case sets this apart from POST /users/{id}",
        "the rule for POST /users/{id} matches the same requests",
        "also matches requests for POST /users/{name}, POST /users/{id}:ban.",
    ] {
        assert!(unwrapped(&world).contains(comment), "{comment}");
    }
}

#[test]
fn an_operation_that_a_filter_left_out_is_named_and_can_be_added_later() {
    let (world, api) = (World::new(""), document(&["POST /users/{id}", "POST /users/purge"]));
    init(&world, &api, "--path /users/{id}").exits(0);
    assert!(unwrapped(&world).contains("also matches requests for POST /users/purge."));
    init(&world, &api, "").exits(0).says("1 route");
    assert_eq!(ruling(&world, "POST https://a.test/users/purge"), "a.purge_user");
}

#[test]
fn the_rules_that_the_config_has_keep_their_requests() {
    let world = World::new(
        "[[routes]]\nhost = 'a.test'\nprefix = '/pay'\naction_type = 'mine'\nkey_template = 'k'\n\
         [[routes]]\nhost = 'a.test'\npath = '/run/job'\nmethods = 'GET'\naction_type = 'run'\n\
         key_template = 'k'\nwhen = { field = '@query.go', exists = true }\n\
         [[allow]]\nhost = 'a.test'\npath = '/users/search'\nmethods = 'POST'\n\
         [[allow]]\nhost = 'a.test'\nprefix = '/open'\nmethods = '*'",
    );
    let api = [
        "POST /pay/cards",
        "PUT /pay/limit",
        "GET /run/{what}",
        "POST /users/{id}",
        "POST /open/notes",
    ];
    init(&world, document(&api), "")
        .exits(0)
        .says("covers 1 operation")
        .says("3 rules commented out");
    for (request, expected) in [
        ("POST https://a.test/pay/cards", "mine"),
        ("POST https://a.test/pay/limit", "mine"),
        ("GET https://a.test/run/job", "request_denied"),
        ("POST https://a.test/users/search", "allowed"),
        ("POST https://a.test/open/notes", "a.create_note"),
    ] {
        assert_eq!(ruling(&world, request), expected, "{request}");
    }
}

#[test]
fn a_config_that_would_not_load_is_unchanged() {
    for (name, config) in
        [(CONFIG, "[[alow]]"), (CONFIG, "routes = []"), (".continuum/gateway.json", "{}")]
    {
        let world = World::on_file();
        world.write(name, config);
        init(&world, SHOP, "").exits(1).says("unchanged");
        assert_eq!(world.read(name), config);
    }
    let (world, config) = (World::on_file(), format!("#{}", "-".repeat((16 << 20) - 100)));
    world.configure(&config);
    init(&world, SHOP, "").exits(1).says("would be over 16.0 MiB");
    assert!(world.read(CONFIG) == config);
}

#[test]
fn the_documents_text_becomes_neither_rules_nor_terminal_escapes() {
    let text = "x\u{1b}[2J\u{fffd}\r\n[[allow]]\nhost = \"*\"\n";
    let mut api = document(&["POST /notes", &format!("GET /{text}")]);
    api["info"]["title"] = text.into();
    api["paths"]["/notes"]["post"] = json!({"summary": text, "operationId": text, "tags": [text]});
    let world = World::new("");
    let stderr =
        init(&world, &api, "").exits(0).stderr + &init(&world, &api, "--tag y").exits(2).stderr;
    assert!(!stderr.contains(['\u{1b}', '\r']) && !stderr.contains("\n[[allow]]"), "{stderr}");
    assert!(!world.read(CONFIG).contains(['\u{1b}', '\r']));
    assert_eq!(ruling(&world, "GET https://other.test/"), "host_denied");
}

#[test]
fn a_byte_order_mark_crlf_and_utf16_read_like_a_clean_file() {
    let drafted = |bytes: &[u8]| {
        let world = World::new("");
        world.write("api", bytes);
        world.shell("continuum init --openapi - < api").exits(0);
        world.read(CONFIG)
    };
    for clean in [SHOP.to_owned(), format!("{:#}", document(&["POST /cafés"]))] {
        let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        let expected = drafted(clean.as_bytes());
        assert_eq!(drafted(windows.as_bytes()), expected);
        assert_eq!(drafted(&utf16), expected);
    }
}

#[test]
fn a_bad_document_is_refused_with_its_cause_before_anything_is_made() {
    let bomb = |first: &str, levels: usize| {
        let level = |n| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(10));
        format!("a0: &a0 {first}\n{}", String::from_iter((1..=levels).map(level)))
    };
    let many = Vec::from_iter((0..=10_000).map(|number| format!("GET /{number}")));
    let many = document(&Vec::from_iter(many.iter().map(String::as_str)));
    for (text, cause) in [
        (String::new(), "not an OpenAPI document"),
        ("<html>Not found</html>".into(), "not an OpenAPI document"),
        ("swagger: 2.0".into(), "Swagger 2.0 or older document; convert it"),
        ("openapi: 4.0".into(), "version `4.0` is not supported"),
        ("openapi: 3.0\nwebhooks: {}".into(), "no operations"),
        ("{\"openapi\": \"3.0.0\",\n\"paths\": {".into(), "line 2"),
        ("openapi: 3.0.0\npaths: [\n".into(), "not valid YAML"),
        (r#"{"paths": {"/a": {}, "/a": {}}}"#.into(), "`/a` is repeated"),
        (format!("{{\"a\": {}", "[".repeat(100_000)), "more than 64 levels"),
        (format!("{}a", "- ".repeat(100_000)), "more than 64 levels"),
        (bomb("x", 12), "more than 1000000 values"),
        (bomb(&"x".repeat(100_000), 4), "more than 64 MiB of text"),
        (many.to_string(), "more than 10000 operations"),
        (" ".repeat((32 << 20) + 1), "32.0 MiB at most"),
    ] {
        let world = World::on_file();
        init(&world, text, "").exits(2).says(cause);
        assert!(!world.path(CONFIG).exists());
    }
    World::on_file().run("init --openapi https://a.test/api.json").exits(2).says("download");
}

#[test]
fn what_is_in_another_file_is_reported() {
    let (world, mut api) = (World::new(""), document(&["POST /notes"]));
    api["paths"]["/elsewhere"] = json!({"$ref": "paths.yaml#/elsewhere"});
    api["paths"]["/loop"] = json!({"$ref": "#/paths/~1loop"});
    api["paths"]["/memos"] = json!({"$ref": "#/paths/~1notes", "get": {}});
    api["paths"]["/notes"]["parameters"] = json!([{"$ref": "common.yaml#/Account"}]);
    let ran = init(&world, api, "").exits(0).says("1 allow and 2 routes");
    ran.says("no rule for /elsewhere").says("no rule for /loop").says("bundle the document");
    assert!(unwrapped(&world).contains("some parameters could not be read"));
}

#[test]
fn a_document_of_githubs_size_is_drafted_whole() {
    let mut api = document(&[]);
    for number in 0..300 {
        let schema =
            |number: usize| json!({"$ref": format!("#/components/schemas/S{}", number % 300)});
        let mut properties = json!({"id": {"type": "integer"}, "next": schema(number + 1)});
        for field in 0..100 {
            properties[format!("field_{field}")] =
                json!({"type": "string", "description": "word ".repeat(50)});
        }
        api["components"]["schemas"][format!("S{number}")] = json!({"properties": properties});
        let body = json!({"content": {"application/json": {"schema": schema(number)}}});
        for method in ["get", "post", "patch", "delete"] {
            api["paths"][format!("/repos/{{owner}}/{{repo}}/things{number}")][method] = json!({
                "tags": [format!("group{}", number % 30)],
                "operationId": format!("things/{method}-{number}"),
                "requestBody": body,
                "responses": {"200": body},
            });
        }
    }
    let (world, text) = (World::new(""), format!("{api:#}"));
    assert!(text.len() > 10_000_000);
    init(&world, &text, "--tag group7").exits(0).says("10 allows and 30 routes");
    init(&world, &text, "").exits(0).says("covers 40 operations").says("290 allows and 870 routes");
    assert_eq!(ruling(&world, "POST https://a.test/repos/o/r/things299"), "a.things_post_299");
    assert_eq!(world.read(CONFIG).matches("external_id = \"{id}\"").count(), 900);
}
