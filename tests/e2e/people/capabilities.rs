//! Rules that need something of a request's run.

use super::*;

#[test]
fn a_rule_passes_only_for_a_run_that_was_granted_its_capability() {
    let (upstream, mirror, tunnelled) = (Upstream::start(), Upstream::start(), raw_server(echo));
    let (world, gateway) = World::running(&format!(
        "{}{}[[allow]]\nhost = '{tunnelled}'\ntunnel = true\ncapability = 'network_access'",
        charge_route(&upstream, &format!("{AUTO}\ncapability = ['publish_release', 'spend']")),
        allow_all(&mirror, "capability = 'Install-Deps'"),
    ));
    world
        .run("start some --goal g --capability publish_release --capability instal_deps")
        .exits(0)
        .says("did you mean install_deps?");
    world
        .run("start all --goal g --capability publish_release,spend,install_deps,network_access")
        .exits(0);
    world.start_runs(&["none"]);
    let calls = [
        charge(&upstream, 1),
        Call::get(&mirror.url("/")),
        Call::new("CONNECT", &tunnelled.to_string()),
    ];
    for call in &calls {
        for call in [call.clone(), call.clone().in_run("none"), call.clone().in_run("some")] {
            assert_eq!(gateway.send(&call).outcome(), "403 capability_required");
        }
        assert_eq!(gateway.begin(&call.clone().in_run("all")).read_head().status(), 200);
    }
    world.run("complete all").exits(0);
    assert_eq!(gateway.send(&calls[1].clone().in_run("all")).outcome(), "403 run_closed");
    assert_eq!((upstream.hits(), mirror.hits()), (1, 1));
}

#[test]
fn a_child_never_has_more_than_its_parent() {
    let world = World::empty();
    world.run("start parent --goal g --capability read_repo,write_repo").exits(0);
    world.run("start child --goal g --parent parent --capability read_repo").exits(0);
    world
        .run("start greedy --goal g --parent child --capability write_repo")
        .exits(2)
        .says("never has more");
    world.run("start plain --goal g --parent parent").exits(0);
    world.run("fork child --reason again").exits(0);
    let runs = world.run("runs --json").json();
    assert_eq!(
        Vec::from_iter(
            runs["runs"].as_array().unwrap().iter().map(|it| it["capabilities"].clone())
        ),
        [json!(["read_repo"]), json!([]), json!(["read_repo"]), json!(["read_repo", "write_repo"])]
    );
    world.run("verify").exits(0);
}
