//! A condition either works or does not load.

use super::*;

#[test]
fn a_deny_matches_on_a_header_a_query_parameter_or_a_path_parameter() {
    let upstream = Upstream::start();
    let deny = |place: &str, when: &str| {
        format!("[[deny]]\nhost = '{}'\n{place}\nwhen = {{ {when} }}\n", upstream.url(""))
    };
    let (_world, gateway) = World::running(
        &[
            deny("", "field = '@header.X-Op', equals = 'Wipe'"),
            deny("", "field = '@query.force', exists = true"),
            deny("path = '/users/{name}'", "field = '@path.name', one_of = ['root']"),
            allow_all(&upstream, ""),
        ]
        .concat(),
    );
    let post = |path| Call::post(&upstream.url(path));
    for denied in [
        post("/").header("x-op: Wipe"),
        post("/").header("X-Op: wipe"),
        post("/").header("X-Op: Read").header("X-Op: Wipe"),
        Call::get(&upstream.url("/")).header("X-Op: Wipe"),
        post("/?force=1"),
        post("/")
            .header("Content-Type: multipart/form-data; boundary=b")
            .body("--b\r\nContent-Disposition: form-data; name=\"force\"\r\n\r\n1\r\n--b--\r\n"),
        post("/users/root"),
        post("/users/r%6fot"),
    ] {
        expect(&gateway, &[(&denied, DENIED)]);
    }
    assert_eq!(upstream.hits(), 0);
    expect(
        &gateway,
        &[(&post("/").header("X-Op: Read"), "200"), (&post("/users/ada?dry=1"), "200")],
    );
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn a_risk_can_rest_on_a_header() {
    let upstream = Upstream::start();
    let risky = "risk_when = [{ field = '@header.X-Live', equals = 'yes' }]";
    let (_world, gateway) = guarding(&upstream, &format!("{AUTO}\n{risky}\n{APPROVER}"));
    let live = charge(&upstream, 2).header("X-Live: yes");
    expect(&gateway, &[(&charge(&upstream, 1), SENT), (&live, "403 approval_required")]);
    assert_eq!(upstream.hits(), 1);
}

#[test]
fn a_condition_that_can_never_hold_does_not_load() {
    for (when, words) in [
        ("field = '@path.id', equals = '1'", "no parameter {id}"),
        ("field = '@heder.X-Op', equals = 'Wipe'", "@header"),
        ("field = '@fingerprint', equals = 'a'", "@fingerprint"),
        ("field = '@header.Proxy-Authorization', exists = true", "stops at the gateway"),
        ("field = '@header.X-Op', one_of = []", "could never hold"),
        ("graphql_field = 'merge*'", "could never hold"),
        ("field = '@header:X-Op', equals = 'Wipe'", "@header.NAME"),
        ("field = '@header[X-Op]', equals = 'Wipe'", "@header.NAME"),
        ("field = '@path', equals = '/wipe'", "@path.NAME"),
        ("field = '@method', equals = 'DELETE'", "`methods`"),
        ("status = 200", "status"),
    ] {
        let world = World::on_file();
        world.configure(&format!("[[deny]]\nhost = 'a.test'\nwhen = {{ {when} }}"));
        world.run("check").exits(1).says("gateway.toml:3").says(words);
    }
}
