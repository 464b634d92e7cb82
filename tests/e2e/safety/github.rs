//! The GitHub preset, with GraphQL written by hand and with the real `gh`.

use serde_json::{Value, json};

use super::*;

const HOST: &str = "api.github.com";

fn graphql(query: &str, variables: &Value) -> Call {
    Call::post("http://api.github.com/graphql")
        .json(json!({"query": query, "variables": variables}).to_string())
}

fn mutation(name: &str, input: &Value) -> Call {
    graphql(
        &format!("mutation($input: In!) {{ {name}(input: $input) {{ id }} }}"),
        &json!({"input": input}),
    )
}

/// Gives the preset's REST merge route a high risk, as its owner would.
fn require_approval_to_merge(world: &World, gateway: &Gateway) {
    let config = world.read(".continuum/gateway.toml");
    let risky = config.replacen(
        "action_type = \"github.merge\"",
        "action_type = \"github.merge\"\nrisk = \"high\"",
        1,
    );
    gateway.reloads(|| world.configure(&format!("{risky}\n{APPROVER}")));
}

#[test]
fn no_spelling_of_a_merge_gets_around_its_risk_and_unnamed_mutations_are_denied() {
    let (world, gateway, upstream) =
        with_preset("github", HOST, |_: &Message, _| respond(200, r#"{"data": {}}"#));
    require_approval_to_merge(&world, &gateway);
    let written = |query: &str| graphql(query, &json!({}));
    let held = "403 approval_required";
    expect(
        &gateway,
        &[
            (&Call::new("PUT", "http://api.github.com/repos/o/r/pulls/1/merge"), held),
            (&mutation("mergePullRequest", &json!({"pullRequestId": "PR_1"})), held),
            (&mutation("enablePullRequestAutoMerge", &json!({"pullRequestId": "PR_1"})), held),
            (&written("mutation { closeIssue: mergePullRequest(input: {}) { id } }"), held),
            (
                &written(
                    "mutation { ...F } fragment F on Mutation { mergePullRequest(input: {}) { id } }",
                ),
                held,
            ),
            (
                &written(
                    "mutation { closeIssue(input: {}) { id } mergePullRequest(input: {}) { id } }",
                ),
                DENIED,
            ),
            (
                &written(
                    "mutation { a: addComment(input: {}) { id } b: addComment(input: {}) { id } }",
                ),
                DENIED,
            ),
            (&mutation("deleteRef", &json!({})), DENIED),
        ],
    );
    assert_eq!(upstream.hits(), 0);
    expect(
        &gateway,
        &[(&written("{ viewer { login } }"), "200"), (&mutation("closeIssue", &json!({})), SENT)],
    );
    assert_eq!(upstream.hits(), 2);
}

#[test]
fn a_graphql_rejection_is_definite_only_if_there_is_no_result_beside_it() {
    let echo = |request: &Message, _| {
        respond(200, &request.json()["variables"]["input"]["answer"].to_string())
    };
    let (_world, gateway, upstream) = with_preset("github", HOST, echo);
    let error = |kind: &str, path: Value| json!([{"type": kind, "path": path, "message": "no"}]);
    let cases = [
        (json!({"errors": [{"type": "RATE_LIMITED"}]}), "200 started"),
        (
            json!({"data": {"mergePullRequest": null}, "errors": error("UNPROCESSABLE", json!(["mergePullRequest"]))}),
            "200 failed",
        ),
        (
            json!({"data": {"mergePullRequest": {"id": null}}, "errors": error("FORBIDDEN", json!(["mergePullRequest", "id"]))}),
            "200 unknown",
        ),
        (json!({"data": null, "errors": [{"message": "Something went wrong"}]}), "200 unknown"),
    ];
    for (number, (answer, outcome)) in cases.iter().enumerate() {
        let merge = mutation(
            "mergePullRequest",
            &json!({"pullRequestId": format!("PR_{number}"), "answer": answer}),
        );
        expect(&gateway, &[(&merge, outcome)]);
    }
    assert_eq!(upstream.hits(), cases.len());
}

/// The names of the mutations that have arrived, in order.
fn mutations(requests: &[Message]) -> Vec<String> {
    let name = |request: &Message| {
        let body: Value = serde_json::from_slice(&request.body).ok()?;
        let (_, fields) =
            body["query"].as_str()?.trim().strip_prefix("mutation")?.split_once('{')?;
        Some(fields.split('(').next()?.trim().to_owned())
    };
    requests.iter().filter_map(name).collect()
}

/// Enough of GitHub for `gh`: one issue and one pull request.
fn github() -> impl Fn(&Message, usize) -> Vec<u8> {
    let state = std::sync::Mutex::new("OPEN");
    move |request: &Message, _| {
        let mut state = state.lock().unwrap();
        let query = request.json()["query"].as_str().unwrap().to_owned();
        let data = match mutations(std::slice::from_ref(request)).pop() {
            Some(name) => {
                *state = if name == "closeIssue" { "CLOSED" } else { "OPEN" };
                json!({name: {}})
            }
            None if query.contains("pullRequest(") => json!({"repository": {"pullRequest": {
                "id": "PR_1", "number": 2, "state": "OPEN", "title": "A change", "mergeStateStatus": "CLEAN",
                "headRefName": "topic", "baseRefName": "main", "headRepositoryOwner": {"login": "o"},
            }}}),
            None if query.contains("issueOrPullRequest(") => {
                json!({"repository": {"hasIssuesEnabled": true, "issue": {
                    "__typename": "Issue", "id": "I_1", "number": 1, "title": "A bug", "state": *state,
                }}})
            }
            None => json!({}),
        };
        respond_with(
            200,
            &["Content-Type: application/json"],
            json!({"data": data}).to_string().as_bytes(),
        )
    }
}

fn gh(world: &World, args: &str) -> Ran {
    let quiet =
        "GH_TOKEN=dummy GH_NO_UPDATE_NOTIFIER=1 GH_TELEMETRY=false DO_NOT_TRACK=1 HOME=$PWD";
    world.shell(&format!("eval \"$(continuum env)\"; {quiet} gh {args} --repo o/r"))
}

#[test]
#[ignore = "needs gh"]
fn gh_closes_reopens_and_approves_as_often_as_it_is_asked_but_comments_once() {
    let (world, _gateway, upstream) = with_preset("github", HOST, github());
    let (approve, comment) = ("pr review 2 --approve", "issue comment 1 --body hello");
    for args in
        ["issue close 1", "issue reopen 1", "issue close 1", approve, approve, comment, comment]
    {
        gh(&world, args).exits(0);
    }
    assert_eq!(
        mutations(&upstream.seen()),
        [
            "closeIssue",
            "reopenIssue",
            "closeIssue",
            "addPullRequestReview",
            "addPullRequestReview",
            "addComment"
        ]
    );
}

#[test]
#[ignore = "needs gh"]
fn gh_merges_only_with_the_approval_that_the_rest_route_asks_for() {
    let (world, gateway, upstream) = with_preset("github", HOST, github());
    require_approval_to_merge(&world, &gateway);
    gh(&world, "pr merge 2 --squash").exits(1).says("approval");
    gh(&world, "issue delete 1 --yes").exits(1).says("403");
    assert_eq!(mutations(&upstream.seen()), [""; 0]);

    approve(&world);
    for _ in 0..2 {
        gh(&world, "pr merge 2 --squash").exits(0);
    }
    assert_eq!(mutations(&upstream.seen()), ["mergePullRequest"]);
    assert_eq!(world.action("PR_1")["action_type"], "github.merge");
}
