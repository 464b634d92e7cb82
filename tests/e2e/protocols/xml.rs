//! XML bodies in keys, conditions and receipts.

use crate::harness::*;

const XML: &str = "Content-Type: application/xml";

fn route(upstream: &Upstream, fields: &str) -> String {
    format!("[[routes]]\nhost = '{}'\naction_type = 'pay'\n{AUTO}\n{fields}\n", upstream.url(""))
}

#[test]
fn a_key_and_a_receipt_are_read_from_xml_with_entities_off() {
    let upstream =
        Upstream::scripted(|_: &Message, _| respond_with(200, &[XML], b"<Paid id='p_1'/>"));
    let deny = format!(
        "[[deny]]\nhost = '{}'\nwhen = {{ field = 'Pay.Sum', above = 100 }}",
        upstream.url("")
    );
    let fields =
        "key_template = '{Pay.Order}'\nexternal_id = '{Paid.@id}'\nmatch_fields = 'Pay.Sum'";
    let (world, gateway) = World::running(&(route(&upstream, fields) + &deny));
    for (body, expected) in [
        ("<Pay><Order>a&amp;b</Order><Sum>5</Sum></Pay>", "200 completed"),
        (
            "<p:Pay xmlns:p='u'>\n <Sum>5</Sum> <Order>a&#38;b</Order> <Note/>\n</p:Pay>",
            "200 replayed",
        ),
        ("<Pay><Order>a&amp;b</Order><Sum>6</Sum></Pay>", "422 payload_mismatch"),
        ("<Pay><Order>2</Order><Sum>500</Sum></Pay>", "403 request_denied"),
        ("<Pay><Order>2</Order><Sum>5</Sum><Sum>500</Sum></Pay>", "403 request_denied"),
        ("<Pay><Order>2</Order><Sum>5<!-- -->00</Sum></Pay>", "403 request_denied"),
        (
            "<!DOCTYPE Pay [<!ENTITY e '500'>]><Pay><Order>2</Order><Sum>&e;</Sum></Pay>",
            "403 request_denied",
        ),
        ("<Pay><Sum>5</Sum></Pay>", "403 key_unavailable"),
    ] {
        let response = gateway.send(&Call::post(&upstream.url("/")).header(XML).body(body));
        assert_eq!(response.outcome(), expected, "{body}");
    }
    assert_eq!((upstream.hits(), world.action("a&b")["external_id"].as_str()), (1, Some("p_1")));
}

#[test]
fn an_empty_element_is_an_empty_list() {
    let upstream = Upstream::scripted(|request: &Message, _| {
        respond_with(200, &["Content-Type: text/xml"], &request.body)
    });
    let fields =
        "key_template = '{@fingerprint}'\nfailure_when = { field = 'R.Sent', equals = [] }";
    let (_world, gateway) = World::running(&route(&upstream, fields));
    for (body, expected) in
        [("<R><Sent/></R>", "200 failed"), ("<R><Sent><member/></Sent></R>", "200 completed")]
    {
        assert_eq!(gateway.send(&Call::post(&upstream.url("/pay")).body(body)).outcome(), expected);
    }
}

#[test]
fn the_fingerprint_of_xml_whose_key_names_no_field_is_that_of_its_bytes() {
    let upstream = Upstream::start();
    let world = World::new(&route(&upstream, "key_template = '{@fingerprint}'"));
    let key = |label: &str| {
        let mut command =
            world.command(&format!("check --json POST {} -d <a>1</a> -H", upstream.url("/")));
        Ran::of(command.arg(label)).exits(0).json()["key"].as_str().unwrap().to_owned()
    };
    assert_eq!(key(XML), key("Content-Type: application/octet-stream"));
}
