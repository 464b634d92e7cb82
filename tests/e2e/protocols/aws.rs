//! Rules on AWS operations, and `aws_sigv4`, against a server that answers as each test needs.

use super::{APPROVER, approve, statuses};
use crate::harness::*;

const KEYS: &str =
    "aws_sigv4 = { credentials_file = 'aws', profile = 'gateway', account = 'shop' }";
const FORM: &str = "Content-Type: application/x-www-form-urlencoded";

fn credentials(key: &str) -> String {
    format!(
        "\u{feff}[default]\r\naws_access_key_id = OTHER\r\n\r\n[gateway]\r\nAWS_ACCESS_KEY_ID={key}\r\n\
         aws_secret_access_key = secret-of-{key}\r\naws_session_token = token-of-{key} \r\n"
    )
}

fn gateway_for(upstream: &Upstream, operations: &str, settings: &str) -> (World, Gateway) {
    let world = World::new(&format!(
        "[[routes]]\nhost = '{}'\naws_operation = {operations}\naction_type = 'aws'\n\
         key_template = '{{@fingerprint}}'\n{AUTO}\n{KEYS}\n{settings}",
        upstream.url("")
    ));
    world.write(".continuum/aws", credentials("FIRST"));
    let gateway = world.gateway("");
    (world, gateway)
}

/// Signs a call as an SDK with dummy keys does, differently each time.
fn signed(call: Call, service: &str) -> Call {
    let nonce = fastrand::u64(..);
    let scope = format!("DUMMY/20260101/eu-west-1/{service}/aws4_request");
    call.header(&format!("Authorization: AWS4-HMAC-SHA256 Credential={scope}, Signature={nonce}"))
        .header(&format!("X-Amz-Date: {nonce}"))
        .header(&format!("Amz-Sdk-Invocation-Id: {nonce}"))
        .header("X-Amz-Security-Token: dummy")
}

fn ec2(upstream: &Upstream, form: &str) -> Call {
    signed(Call::post(&upstream.url("/")).header(FORM).body(form), "ec2")
}

#[test]
fn signatures_and_the_sdks_tokens_make_no_difference_and_the_keys_can_rotate() {
    let upstream = Upstream::start();
    let (world, gateway) = gateway_for(&upstream, "'ec2:RunInstances'", "");
    let launch = |token: &str| {
        gateway.send(&ec2(&upstream, &format!("Action=RunInstances&ClientToken={token}"))).outcome()
    };
    assert_eq!(launch("0b7e8a52-6a0f-4c8e-9d21-3f5c7a1b9e01"), "200 completed");
    gateway.reloads(|| world.write(".continuum/aws", credentials("SECOND")));
    assert_eq!(launch("7d1c4f90-2b3a-4e6d-8a55-c0de1234abcd"), "200 replayed");
    assert_eq!(launch("my-second-server"), "200 completed");

    let seen = upstream.seen();
    assert_eq!(seen.len(), 2);
    for (request, key) in seen.iter().zip(["FIRST", "SECOND"]) {
        let authorization = request.header("authorization").unwrap();
        assert!(authorization.contains(&format!("Credential={key}/")), "{authorization}");
        assert!(authorization.contains("/eu-west-1/ec2/aws4_request"));
        assert_eq!(request.header("x-amz-security-token").unwrap(), format!("token-of-{key}"));
    }
    assert!(!world.store_holds("-of-FIRST") && !world.run("check").stdout.contains("-of-"));
}

#[test]
fn throttling_costs_no_attempt_and_an_error_under_200_is_no_success() {
    let xml =
        |status, body: &str| respond_with(status, &["Content-Type: text/xml"], body.as_bytes());
    let upstream = Upstream::scripted(move |_: &Message, number| match number {
        1 => xml(
            503,
            "<Response><Errors><Error><Code>RequestLimitExceeded</Code></Error></Errors></Response>",
        ),
        2 => xml(400, "<ErrorResponse><Error><Code>Throttling</Code></Error></ErrorResponse>"),
        3 => respond(400, r#"{"__type": "com.amazonaws#ProvisionedThroughputExceededException"}"#),
        4 => {
            xml(400, "<ErrorResponse><Error><Code>InvalidParameter</Code></Error></ErrorResponse>")
        }
        _ => xml(200, "\n<Error><Code>InternalError</Code></Error>"),
    });
    let (_world, gateway) = gateway_for(&upstream, "'*'", "max_attempts = 1");
    let outcomes = [(); 5].map(|()| gateway.send(&ec2(&upstream, "Action=RunInstances")).outcome());
    assert_eq!(
        outcomes,
        ["503 started", "400 started", "400 started", "400 failed", "403 budget_exhausted"]
    );
    let copy = Call::new("PUT", &upstream.url("/b/k")).header("X-Amz-Copy-Source: b/other");
    assert_eq!(gateway.send(&signed(copy, "s3")).outcome(), "200 unknown");
}

#[test]
fn a_write_cannot_pass_for_a_read() {
    let upstream = Upstream::start();
    let reads = format!(
        "[[allow]]\nhost = '{}'\naws_operation = ['*:Describe*', 's3:Get*']",
        upstream.url("")
    );
    let (_world, gateway) = gateway_for(&upstream, "['ec2:RunInstances', 's3:PutObject']", &reads);
    let at = |method, target| Call::new(method, &upstream.url(target));
    let json_labelled_as_form = r#"{"a": "&Action=RunInstances&"}"#;
    for (request, expected) in [
        (ec2(&upstream, "Action=DescribeInstances&Action=RunInstances"), "400 bad_request"),
        (ec2(&upstream, "Action=DescribeInstances&action=RunInstances"), "400 bad_request"),
        (
            ec2(&upstream, "Action=RunInstances").header("X-Amz-Target: A.DescribeX"),
            "400 bad_request",
        ),
        (
            ec2(&upstream, json_labelled_as_form).header("X-Amz-Target: A.DescribeX"),
            "400 bad_request",
        ),
        (
            signed(at("POST", "/?Action=DescribeX").header(FORM).body("Action=Run"), "ec2"),
            "400 bad_request",
        ),
        (
            signed(at("DELETE", "/b").header("X-Amz-Target: A.DescribeX"), "sqs"),
            "403 request_denied",
        ),
        (signed(at("PUT", "/b/k?acl"), "s3"), "403 request_denied"),
        (signed(at("GET", "/b/k?x=1"), "s3"), "400 bad_request"),
        (signed(at("DELETE", "/b?logging"), "s3"), "400 bad_request"),
        (signed(at("PUT", "/b/k/.."), "s3"), "400 bad_request"),
        (signed(at("GET", "/b?session"), "s3"), "403 request_denied"),
        (at("GET", "/b/k"), "403 request_denied"),
    ] {
        assert_eq!(
            gateway.send(&request).outcome(),
            expected,
            "{}",
            String::from_utf8_lossy(&request.bytes())
        );
    }
    assert_eq!(upstream.hits(), 0);
    assert_eq!(gateway.send(&ec2(&upstream, "Action=DescribeInstances")).outcome(), "200");
}

#[test]
fn the_preset_takes_the_service_from_the_host_and_not_from_the_agent() {
    let world = World::empty();
    world.run("init --preset aws").exits(0);
    let verdict = |method: &str, url: &str, target: &str, body: &str| {
        let mut command = world.command(&format!("check --json {method} https://{url}"));
        command.args([
            "-H",
            "Authorization: AWS4-HMAC-SHA256 Credential=K/D/us-east-1/sqs/aws4_request",
        ]);
        if !target.is_empty() {
            command.args(["-H", &format!("X-Amz-Target: {target}"), "-d", body]);
            command.args(["-H", "Content-Type: application/x-amz-json-1.0"]);
        }
        let facts = Ran::of(&mut command).exits(0).json();
        let found = [&facts["on_duplicate"], &facts["code"], &facts["verdict"]];
        found.into_iter().find_map(|fact| fact.as_str()).unwrap().to_owned()
    };
    let list = "AmazonSQS.ListQueues";
    assert_eq!(verdict("POST", "sqs.us-east-1.amazonaws.com/", list, "{}"), "allowed");
    assert_eq!(
        verdict("POST", "x.execute-api.us-east-1.amazonaws.com/", list, "{}"),
        "request_denied"
    );
    assert_eq!(verdict("DELETE", "b.s3.amazonaws.com/k", "", ""), "send");
    assert_eq!(verdict("DELETE", "s3.amazonaws.com/b", "", ""), "request_denied");
    for (expression, expected) in [
        ("SET #a = :a, b.c = :b REMOVE d", "send"),
        ("SET l[999] = :a", "refuse"),
        ("set a=:a,b=:b", "send"),
        ("ADD n :one", "refuse"),
        ("SET a = :a ADD n :one", "refuse"),
        ("SET n = n + :one", "refuse"),
        ("SET l = list_append(l, :x)", "refuse"),
        ("SET a = b", "refuse"),
        ("REMOVE l[0]", "refuse"),
    ] {
        let body = format!(r#"{{"UpdateExpression": "{expression}"}}"#);
        let url = "dynamodb.eu-west-1.amazonaws.com/";
        assert_eq!(
            verdict("POST", url, "DynamoDB_20120810.UpdateItem", &body),
            expected,
            "{expression}"
        );
    }
}

#[test]
fn a_deny_holds_on_an_aws_host_whose_service_is_not_known() {
    let world = World::new(
        "[[allow]]\nhost = '*.amazonaws.com'\nmethods = '*'\n\
         [[deny]]\nhost = '*.amazonaws.com'\naws_operation = 's3:DeleteBucket'",
    );
    for host in ["b.s3-external-1", "b.vpce-1.s3.us-east-1.vpce"] {
        world.run(&format!("check DELETE https://{host}.amazonaws.com/")).says("request_denied");
    }
}

fn chunked_upload(upstream: &Upstream, content: &str) -> Call {
    let signature = format!("{:064x}", fastrand::u128(..));
    let chunk = |data: &str| format!("{:x};chunk-signature={signature}\r\n{data}\r\n", data.len());
    let upload = Call::new("PUT", &upstream.url("/b/k"))
        .header("X-Amz-Content-Sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD")
        .body(chunk(content) + &chunk(""));
    signed(upload, "s3")
}

#[test]
fn an_upload_is_compared_by_its_content_and_each_chunk_is_signed_anew() {
    let upstream = Upstream::start();
    let (_world, gateway) = gateway_for(&upstream, "'s3:PutObject'", "");
    let uploads = ["one", "one", "two"].map(|content| chunked_upload(&upstream, content));
    let outcomes = uploads.each_ref().map(|upload| gateway.send(upload).outcome());
    assert_eq!(outcomes, ["200 completed", "200 replayed", "200 completed"]);
    let received = upstream.seen()[0].text().to_owned();
    assert!(
        received.contains("\r\none\r\n0;chunk-signature=") && !received.contains(&"0".repeat(32))
    );
    let public = chunked_upload(&upstream, "one").header("X-Amz-Acl: public-read");
    assert_eq!(gateway.send(&public).outcome(), "200 completed");
}

#[test]
fn a_large_upload_streams_unless_it_needs_an_approval() {
    let upstream = Upstream::start();
    let settings = format!(
        "on_duplicate = 'send'\nrisk_when = {{ field = '@header.X-Amz-Acl', exists = true }}\n\
         {APPROVER}[limits]\nguarded_body = 1000"
    );
    let (world, gateway) = gateway_for(&upstream, "'s3:PutObject'", &settings);
    let large = "x".repeat(100_000);
    assert_eq!(gateway.send(&chunked_upload(&upstream, &large)).outcome(), "200 completed");
    assert!(upstream.seen()[0].text().contains(&large));

    let public = |content| chunked_upload(&upstream, content).header("X-Amz-Acl: public-read");
    let refused = gateway.send(&public(&large[..2000]));
    assert!(refused.text().starts_with("<Error><Code>too_large</Code>"), "{}", refused.text());
    assert_eq!(gateway.send(&public("small")).outcome(), "403 approval_required");
    assert!(approve(&world).contains("public-read"));
    assert_eq!(gateway.send(&public("other")).outcome(), "403 approval_required");
    assert_eq!(gateway.send(&public("small")).outcome(), "200 completed");
    assert_eq!(statuses(&world), ["completed"; 2]);
}

#[test]
fn the_agent_holds_dummies_and_a_gateway_with_no_keys_does_not_start() {
    let world = World::new("[[allow]]\nhost = 'sqs.eu-west-1.amazonaws.com'\naws_sigv4 = true");
    world.run("exec -- true").exits(1).says("${AWS_SECRET_ACCESS_KEY}: it is not set");
    let mut command = world.command("exec -- env");
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "A_COPY"] {
        command.env(name, "the-real-thing");
    }
    let seen = Ran::of(&mut command)
        .exits(0)
        .says("AWS_EC2_METADATA_DISABLED=true")
        .says("AWS_SECRET_ACCESS_KEY=");
    assert!(!seen.stdout.contains("the-real-thing"));
}
