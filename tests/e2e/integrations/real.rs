//! The official MCP client, the OpenTelemetry SDK, and the Python CONTINUUM.

use super::*;

const CLIENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

#[test]
#[ignore = "needs Python with mcp, and curl"]
fn the_official_mcp_client_claims_and_reads_the_receipt_across_a_kill() {
    let upstream = Upstream::start();
    let (world, gateway) = guarding(&upstream, "external_id = '{id}'");
    let (proxy, url) = (gateway.address, upstream.url("/v1/charges"));
    let receipts = world
        .shell(&format!("python3 {CLIENTS}/mcp_client.py http://{proxy} {url}"))
        .exits(0)
        .stdout;
    assert_eq!((receipts.as_str(), upstream.hits()), ("ch_1\nch_2\n", 2));
    world.run("verify").exits(0);
}

#[test]
#[ignore = "needs Python with the OpenTelemetry SDK and openapi-spec-validator"]
fn the_opentelemetry_sdk_exports_into_the_log_and_replies_fit_the_openapi_document() {
    let world = World::new("");
    world.start_runs(&["traced", "newer"]);
    let (gateway, sidecar) =
        (world.gateway(""), Gateway::start(&mut world.command("serve --port 0")));
    for (server, compression) in [(&gateway, "none"), (&sidecar, "gzip")] {
        world.shell(&format!(
            "OTEL_EXPORTER_OTLP_ENDPOINT=http://{} OTEL_EXPORTER_OTLP_COMPRESSION={compression} \
             OTEL_RESOURCE_ATTRIBUTES=continuum.run_id=traced python3 {CLIENTS}/spans.py",
            server.address
        )).exits(0);
    }
    let (done, failed) = (world.events("TOOL_COMPLETED"), world.events("TOOL_FAILED"));
    assert_eq!((done.len(), failed.len()), (500, 2));
    assert_eq!(
        [&done[0]["run_id"], &done[0]["payload"]["path"], &failed[0]["payload"]["tool"]],
        ["traced", "0.txt", "deploy"]
    );
    world.shell(&format!("python3 {CLIENTS}/openapi.py http://{}", sidecar.address)).exits(0);
}

#[test]
#[ignore = "needs Python with continuum-agent"]
fn an_imported_action_that_had_no_key_is_found_by_its_arguments() {
    let world = World::empty();
    world
        .shell(&format!("python3 {CLIENTS}/old_ledger.py keyless; continuum import old.db"))
        .exits(0);
    let mut server = Piped::sidecar(&world);
    let upload = |copies: Value| {
        let arguments =
            json!({"on": true, "url": "https://h//x", "path": "out/é.pdf", "copies": copies});
        json!({"action_type": "upload", "arguments": arguments})
    };
    assert_eq!(server.call("intercept_action", upload(json!([2, 1.5])))["external_id"], "up_1");
    assert_eq!(server.call("intercept_action", upload(json!([3, 1.5])))["proceed"], true);
}
