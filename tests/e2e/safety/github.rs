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

fn rest(method: &str, path: &str, body: &Value) -> Call {
    Call::new(method, &format!("http://api.github.com/repos/o/r{path}")).json(body.to_string())
}

#[test]
fn a_second_review_is_begun_anew_and_each_review_is_submitted_once() {
    let (_world, gateway, upstream) = with_preset("github", HOST, Upstream::receipt);
    let begin = rest("POST", "/pulls/2/reviews", &json!({}));
    let submit =
        |id| rest("POST", &format!("/pulls/2/reviews/{id}/events"), &json!({"event": "COMMENT"}));
    expect(
        &gateway,
        &[
            (&begin, SENT),
            (&submit(1), SENT),
            (&submit(1), REPLAYED),
            (&begin, SENT),
            (&submit(2), SENT),
        ],
    );
    let begin = mutation("addPullRequestReview", &json!({"pullRequestId": "PR_1"}));
    let submit = |field: &str, id: &str| {
        mutation("submitPullRequestReview", &json!({field: id, "event": "APPROVE"}))
    };
    expect(
        &gateway,
        &[
            (&begin, SENT),
            (&submit("pullRequestReviewId", "R_1"), SENT),
            (&submit("pullRequestReviewId", "R_1"), REPLAYED),
            (&begin, SENT),
            (&submit("pullRequestId", "PR_1"), DENIED),
            (&submit("pullRequestReviewId", "R_2"), SENT),
        ],
    );
    assert_eq!(upstream.hits(), 8);
}

#[test]
fn a_restarted_agents_second_review_is_held_before_it_is_submitted() {
    let (world, gateway, upstream) = with_preset("github", HOST, Upstream::receipt);
    let config = world.read(".continuum/gateway.toml");
    let recording = "[[allow]]\nhost = 'model.test'\nrecord = true";
    gateway.reloads(|| world.configure(&format!("{config}\n{recording}\n{APPROVER}")));
    for (id, body, outcome) in [(1, "Fine", SENT), (2, "Looks fine", "403 possible_repeat")] {
        let login = durable_launch(&gateway);
        let begin = rest("POST", "/pulls/2/reviews", &json!({"body": body}));
        let submit =
            rest("POST", &format!("/pulls/2/reviews/{id}/events"), &json!({"event": "COMMENT"}));
        expect(&gateway, &[(&begin.login(&login), SENT), (&submit.login(&login), outcome)]);
    }
    assert_eq!(upstream.hits(), 3);
}

#[test]
fn submitting_a_pending_review_needs_the_approval_that_a_review_does() {
    let (world, gateway, upstream) = with_preset("github", HOST, Upstream::receipt);
    let kind = "action_type = \"github.review\"";
    let risky = format!("{kind}\nrisk = \"high\"");
    let config = world.read(".continuum/gateway.toml").replacen(kind, &risky, 1);
    gateway.reloads(|| world.configure(&format!("{config}\n{APPROVER}")));
    let verdict = json!({"pullRequestReviewId": "R_1", "event": "APPROVE"});
    let held = "403 approval_required";
    expect(
        &gateway,
        &[
            (&rest("POST", "/pulls/2/reviews/1/events", &verdict), held),
            (&mutation("submitPullRequestReview", &verdict), held),
        ],
    );
    assert_eq!(upstream.hits(), 0);
}

#[test]
fn the_same_words_are_posted_once_on_each_line_and_in_each_thread() {
    let (_world, gateway, upstream) = with_preset("github", HOST, Upstream::receipt);
    let comments = |place: u32| {
        let fields = json!({"body": "Done", "line": place});
        let thread = json!({"body": "Done", "pullRequestReviewThreadId": format!("T_{place}")});
        [
            rest("POST", "/pulls/2/comments", &fields),
            rest("POST", &format!("/pulls/2/comments/{place}/replies"), &json!({"body": "Done"})),
            mutation("addPullRequestReviewThread", &fields),
            mutation("addPullRequestReviewThreadReply", &thread),
        ]
    };
    for (first, second) in comments(1).iter().zip(&comments(2)) {
        expect(&gateway, &[(first, SENT), (second, SENT), (first, REPLAYED)]);
    }
    assert_eq!(upstream.hits(), 8);
}

#[test]
fn an_edit_that_is_reverted_and_made_again_is_sent_each_time() {
    let (_world, gateway, upstream) = with_preset("github", HOST, Upstream::receipt);
    let edits = [
        ("PATCH", "/issues/comments/7"),
        ("PATCH", "/pulls/comments/7"),
        ("PUT", "/pulls/2/reviews/7"),
        ("DELETE", "/pulls/2/reviews/7"),
        ("POST", "/pulls/2/requested_reviewers"),
        ("DELETE", "/pulls/2/requested_reviewers"),
        ("POST", "/issues/1/assignees"),
        ("DELETE", "/issues/1/assignees"),
        ("POST", "/issues/1/labels"),
        ("PUT", "/issues/1/labels"),
        ("DELETE", "/issues/1/labels/area%2Fapi%20docs"),
        ("POST", "/labels"),
        ("PATCH", "/labels/bug"),
        ("PATCH", "/releases/7"),
        ("PATCH", "/releases/assets/7"),
    ];
    for (method, path) in edits {
        let [a, b] = ["a", "b"].map(|text| rest(method, path, &json!({"body": text})));
        expect(&gateway, &[(&a, SENT), (&b, SENT), (&a, SENT)]);
    }
    // After a deletion, the request that made the comment or the release would still be replayed.
    for path in ["/issues/comments/7", "/pulls/comments/7", "/releases/7"] {
        expect(&gateway, &[(&rest("DELETE", path, &json!({})), DENIED)]);
    }
    assert_eq!(upstream.hits(), 3 * edits.len());
}

#[test]
fn an_installation_token_is_never_stored_or_replayed_even_in_a_durable_run() {
    let mint = |_: &Message, number| respond(201, &format!(r#"{{"token": "ghs_secret{number}"}}"#));
    let (world, gateway, _upstream) = with_preset("github", HOST, mint);
    let config = world.read(".continuum/gateway.toml");
    let reads =
        format!("[[allow]]\nhost = '{HOST}'\nmethods = '*'\nprefix = '/app'\nrecord = true");
    gateway.reloads(|| world.configure(&format!("{config}\n{reads}")));
    let ask = Call::post("http://api.github.com/app/installations/9/access_tokens");
    for expected in ["ghs_secret1", "ghs_secret2"] {
        let reply = gateway.send(&ask.clone().login(&durable_launch(&gateway)));
        assert_eq!(reply.json()["token"], expected);
    }
    assert!(!gateway.stop().contains("ghs_secret") && !world.store_holds("ghs_secret"));
    assert_eq!(world.run("recordings r --json").json()["recordings"], json!([]));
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

pub(super) fn gh(world: &World, args: &str) -> Ran {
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
