//! The OTLP receiver, on the sidecar and on the gateway's port.

use super::*;

fn attribute(key: &str, text: &str) -> Value {
    json!({"key": key, "value": {"stringValue": text}})
}

fn span(id: u64, attributes: &[Value]) -> Value {
    json!({"traceId": "5B8EFFF798038103D269B633813FC60C", "spanId": format!("{id:016x}"), "attributes": attributes})
}

fn export(spans: &[Value]) -> Value {
    json!({"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": spans}]}]})
}

fn field(number: u8, content: &[u8]) -> Vec<u8> {
    [&[number << 3 | 2, u8::try_from(content.len()).unwrap()], content].concat()
}

fn servers(world: &World) -> [Gateway; 2] {
    world.start_runs(&["other", "r"]);
    [world.gateway(""), Gateway::start(&mut world.command("serve --port 0"))]
}

#[test]
fn each_tool_span_is_logged_once_whichever_way_it_comes() {
    let world = World::new("");
    let servers = servers(&world);
    let tool = |name| attribute("gen_ai.tool.name", name);
    let mut failed =
        span(2, &[tool("fetch"), attribute("target", "https://h.example/private-words")]);
    failed["status"] = json!({"code": 2, "message": "private-words"});
    let spans = [
        span(
            1,
            &[
                attribute("tool.name", "second"),
                tool("write"),
                attribute("path", "a.txt"),
                attribute("input", "private-words"),
            ],
        ),
        span(1, &[tool("write")]),
        failed,
        span(3, &[attribute("http.method", "GET")]),
        span(
            4,
            &[
                tool("elsewhere"),
                attribute("path", "/hook/T1/Zx81kQ0pLm3Vb7Nc2Ws9Ty4R"),
                attribute("continuum.run_id", "other"),
            ],
        ),
    ];
    let pair = [field(1, b"tool.name"), field(2, &field(1, b"binary"))].concat();
    let binary = |id| {
        [
            field(1, &hex::decode("5b8efff798038103d269b633813fc60c").unwrap()),
            field(2, &[0, 0, 0, 0, 0, 0, 0, id]),
            field(9, &pair),
        ]
        .concat()
    };
    for server in &servers {
        assert_eq!(server.send(&post(server, "/v1/traces", export(&spans))).json(), json!({}));
        for id in [1, 5] {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            gzip.write_all(&field(1, &field(2, &field(2, &binary(id))))).unwrap();
            let call = Call::post(&format!("http://{}/v1/traces", server.address))
                .header("Content-Type: application/x-protobuf");
            assert_eq!(
                server
                    .send(&call.header("Content-Encoding: gzip").body(gzip.finish().unwrap()))
                    .status(),
                200
            );
        }
    }
    let logged = |kind| {
        Vec::from_iter(
            world
                .events(kind)
                .iter()
                .map(|it| json!([it["run_id"], it["payload"]["tool"], it["payload"]["path"]])),
        )
    };
    assert_eq!(
        logged("TOOL_COMPLETED"),
        [
            json!(["r", "write", "a.txt"]),
            json!(["other", "elsewhere", "/hook/T1/••••"]),
            json!(["r", "binary", null])
        ]
    );
    assert_eq!(logged("TOOL_FAILED"), [json!(["r", "fetch", null])]);
    assert!(!world.store_holds("private-words"));
    world.run("verify").exits(0);
    world.run("backup copy.redb").exits(0);
    world.run("verify --db copy.redb").exits(0);
}

#[test]
fn what_cannot_be_taken_gets_otlps_own_errors() {
    let world = World::new("");
    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(&vec![b' '; 17 << 20]).unwrap();
    let bomb = bomb.finish().unwrap();
    for server in &servers(&world) {
        let to = |content_type: &str| {
            Call::post(&format!("http://{}/v1/traces", server.address))
                .header(&format!("Content-Type: application/{content_type}"))
        };
        for (call, status) in [
            (to("json").body("{not json"), 400),
            (to("json").body(r#"{"resourceSpans": [5]}"#), 400),
            (to("json").header("Content-Encoding: gzip").body("{}"), 400),
            (to("json").header("Content-Encoding: gzip").body(bomb.clone()), 413),
            (to("json").body(vec![b' '; (16 << 20) + 1]), 413),
            (to("xml").body("<a/>"), 415),
        ] {
            let reply = server.send(&call);
            assert_eq!(reply.status(), status, "{}", reply.text());
            assert!(reply.json()["code"].is_number() && reply.json()["message"].is_string());
        }
        let cut = server.send(&to("x-protobuf").body([0x0a, 0x7f, 1]));
        assert_eq!(
            (cut.status(), cut.header("content-type"), &cut.body[..2]),
            (400, Some("application/x-protobuf"), &[8, 3][..])
        );

        let tool = attribute("tool.name", "t");
        let spans = [
            span(0, std::slice::from_ref(&tool)),
            span(1, &[tool.clone(), attribute("continuum.run_id", "absent")]),
            span(2, &[tool]),
        ];
        let partial = server.send(&post(server, "/v1/traces", export(&spans))).json();
        assert_eq!(partial["partialSuccess"]["rejectedSpans"], "2");
    }
    assert_eq!(world.events("TOOL_COMPLETED").len(), 1);
}
