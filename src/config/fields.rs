//! The fields that each table of the config has. The readers and the JSON Schema both go by these.

use crate::model::action::{Scope, Settlement};
use crate::model::approval::Risk;
use crate::model::text::WireName;
use crate::policy::rules::rule::{ClaimMode, OnDuplicate};
use crate::protocol::graphql::Operation;
use Shape::{Any, Choice, Duration, Flag, List, Named, Number, Table, Text};

/// A name, its shape, and what it is for.
pub type Field = (&'static str, Shape, &'static str);

pub enum Shape {
    Text,
    Number,
    Flag,
    Duration,
    /// Text, a number or a flag.
    Any,
    Choice(fn() -> Vec<&'static str>),
    /// Several, or one on its own.
    List(&'static Shape),
    Table(&'static Fields),
    /// A table whose names are the user's.
    Named(&'static Shape),
    Either(&'static [Shape]),
    Limits,
}

pub struct Fields {
    pub groups: &'static [&'static [Field]],
    pub required: &'static [&'static str],
}

impl Fields {
    pub fn each(&self) -> impl Iterator<Item = &'static Field> {
        self.groups.iter().copied().flatten()
    }

    pub fn names(&self) -> Vec<&'static str> {
        self.each().map(|(name, ..)| *name).collect()
    }
}

fn words<T: WireName>() -> Vec<&'static str> {
    T::ALL.iter().map(|it| it.wire_name()).collect()
}

const WORDS: Shape = List(&Text);
const ROLES: Shape = Shape::Either(&[Number, WORDS]);

pub const TOP: Fields = Fields {
    groups: &[&[
        ("routes", List(&Table(&ROUTE)), "Side effects: each is sent at most once for each key"),
        ("allow", List(&Table(&ALLOW)), "Traffic that passes with no claim"),
        ("deny", List(&Table(&DENY)), "Traffic that is refused, whatever else it meets"),
        ("connect_to", Named(&Text), "For a host and port, the one to dial instead"),
        ("limits", Shape::Limits, "Sizes, counts and waits"),
        ("upstream_ca", WORDS, "PEM files to trust beside the system's roots"),
        ("bound_tenant", Text, "The tenant of every request"),
        ("agents", Named(&Table(&AGENT)), "Who may connect"),
        ("upstream_proxy", Shape::Either(&[Text, Table(&PROXY)]), "A proxy to go out through"),
        ("ca", Table(&CA), "Your own CA, in place of the generated one"),
        ("operators", Named(&Table(&OPERATOR)), "The people who approve and log in"),
        ("approvals", Table(&APPROVALS), "Who must approve each risk, and how long it waits"),
        ("dashboard_url", Text, "The dashboard's address as people reach it"),
        ("$schema", Text, "For editors; it is not read"),
    ]],
    required: &[],
};

const RULE: &[Field] = &[
    ("host", Text, "[scheme://]name[:port]; the name may be *.example.com or a range"),
    ("path", Text, "The whole path; {name} stands for one segment"),
    ("prefix", Text, "A path and all below it"),
    ("methods", WORDS, "Such as POST, or * for all"),
    ("when", Table(&ON_REQUEST), "A condition on the request"),
    ("agents", WORDS, "The agents that it is for"),
];

const PASSAGE: &[Field] = &[
    ("allow_private", Flag, "Let the name resolve to a private address"),
    (
        "set_headers",
        Named(&Text),
        "Headers to put in; a value may have ${VARIABLE} or ${file:PATH}",
    ),
    ("rate", Text, "Such as 10/s or 600/min"),
    ("capability", WORDS, "What the request's run must have been granted"),
];

pub const DENY: Fields = Fields { groups: &[RULE], required: &["host"] };

pub const ALLOW: Fields = Fields {
    groups: &[
        RULE,
        &[
            ("tunnel", Flag, "Carry a CONNECT unread"),
            ("websocket", Flag, "Let a request become a WebSocket"),
        ],
        PASSAGE,
    ],
    required: &["host"],
};

pub const ROUTE: Fields = Fields {
    groups: &[
        RULE,
        &[
            ("action_type", Text, "Routes that share a type share its keys"),
            ("key_template", Text, "What makes two calls the same, such as charge:{order_id}"),
            ("claim", Choice(words::<ClaimMode>), "Whether a request claims its own key"),
            ("scope", Choice(words::<Scope>), "Whether each run may perform the key once"),
            ("on_duplicate", Choice(words::<OnDuplicate>), "What a repeat gets"),
            ("repeat_after", Duration, "A completed key may be performed again after this time"),
            ("timeout", Duration, "From the dispatch to the response"),
            ("settle_time", Duration, "How long after the timeout the upstream may still act"),
            ("account_headers", WORDS, "A replay needs the same values of these"),
            ("match_fields", WORDS, "The body fields that a repeat must match"),
            ("match_headers", WORDS, "Headers that are part of the fingerprint"),
            ("max_attempts", Number, "How often a key may be sent, if it fails"),
            ("external_id", Text, "The receipt, read from the response, such as {id}"),
            ("idempotency_header", Text, "The header in which the upstream takes a key of its own"),
            ("idempotency_window", Duration, "How long the upstream keeps that key"),
            ("settle", Named(&Choice(words::<Settlement>)), "What each status means"),
            ("success_when", Table(&ON_RESPONSE), "When a response means that it was performed"),
            ("failure_when", Table(&ON_RESPONSE), "When a response means that it was not"),
            ("retry_when", Table(&ON_RESPONSE), "When it means: not performed, try again"),
            ("probe", Table(&PROBE), "A lookup that settles an unknown action"),
            ("risk", Choice(words::<Risk>), "High and critical wait for approval"),
            ("risk_when", List(&Table(&RAISING)), "Conditions on the request that raise the risk"),
        ],
        PASSAGE,
    ],
    required: &["host", "action_type", "key_template"],
};

pub const TESTS: &[Field] = &[
    ("equals", List(&Any), "The field has this value"),
    ("one_of", List(&Any), "It has one of these"),
    ("exists", Flag, "It is there, and not null"),
    ("above", Any, "It is a greater number"),
    ("below", Any, "It is a smaller number"),
];
const FIELD: &[Field] = &[(
    "field",
    Text,
    "A body field such as metadata.order_id, or @header.NAME, @query.NAME or @path.NAME",
)];
const GRAPHQL: &[Field] = &[
    ("graphql", Choice(words::<Operation>), "Every operation in `query` is of this kind"),
    ("graphql_field", WORDS, "The operation selects only these top-level fields"),
];
const OF_RESPONSE: &[Field] = &[
    ("status", List(&Any), "Such as 200 or 4xx"),
    ("graphql_error", WORDS, "The whole operation was rejected, with only these types of error"),
];

pub const ON_REQUEST: Fields = Fields { groups: &[TESTS, FIELD, GRAPHQL], required: &[] };

pub const ON_RESPONSE: Fields = Fields { groups: &[TESTS, FIELD, OF_RESPONSE], required: &[] };

pub const RAISING: Fields = Fields {
    groups: &[
        TESTS,
        FIELD,
        GRAPHQL,
        &[("risk", Choice(words::<Risk>), "High, unless it is given")],
    ],
    required: &[],
};

pub const PROBE: Fields = Fields {
    groups: &[&[
        ("url", Text, "What to GET; it may have {key} or {upstream_key}"),
        ("occurred_when", Table(&ON_RESPONSE), "When the answer means that it was performed"),
        ("absent_when", Table(&ON_RESPONSE), "When it means that it was not"),
        ("external_id", Text, "The receipt, read from the answer"),
        ("timeout", Duration, "The wait for the answer"),
    ]],
    required: &["url"],
};

pub const AGENT: Fields = Fields {
    groups: &[&[
        ("token", Text, "Its proxy password, as ${VARIABLE} or ${file:PATH}"),
        ("networks", WORDS, "Where it connects from, such as 10.0.0.0/24"),
        ("tenant", Text, "The tenant of its requests"),
    ]],
    required: &[],
};

pub const PROXY: Fields = Fields {
    groups: &[&[
        ("url", Text, "Such as http://proxy.example.com:3128"),
        ("username", Text, "For Basic authentication"),
        ("password", Text, "As ${VARIABLE} or ${file:PATH}"),
        ("except", WORDS, "Hosts to reach directly"),
        ("check_addresses", Flag, "Resolve names here too, to apply the address rules"),
    ]],
    required: &["url"],
};

pub const CA: Fields = Fields {
    groups: &[&[("certificate", Text, "A PEM file"), ("key", Text, "A PEM file")]],
    required: &["certificate", "key"],
};

pub const OPERATOR: Fields = Fields {
    groups: &[&[
        ("roles", WORDS, "The roles that they can fill"),
        ("token", Text, "As ${VARIABLE} or ${file:PATH}"),
        ("token_sha256", Text, "In place of `token`: its SHA-256, in hex"),
    ]],
    required: &[],
};

pub const APPROVALS: Fields = Fields {
    groups: &[&[
        ("medium", ROLES, "The roles that must approve, or a number of operators"),
        ("high", ROLES, "The roles that must approve, or a number of operators"),
        ("critical", ROLES, "The roles that must approve, or a number of operators"),
        ("hold", Duration, "How long a request waits before it gets approval_required"),
        ("expires", Duration, "How long an approval lasts, from when it is asked for"),
        ("mask", WORDS, "Fields that approvers are not shown"),
    ]],
    required: &[],
};
