-- Format 1. A released migration never changes; the next format is a new file.

CREATE TABLE continuum.migrations (
    format integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE continuum.ledger (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    salt text NOT NULL,
    standing text NOT NULL,
    other_store text
);
COMMENT ON COLUMN continuum.ledger.salt IS 'Secret: with it, guesses at a credential can be tested';

-- Each value must be above every one that was handed out before it, in any session.
CREATE SEQUENCE continuum.positions CACHE 1;

CREATE TABLE continuum.events (
    position bigint PRIMARY KEY,
    run_id text COLLATE "C" NOT NULL,
    sequence bigint NOT NULL,
    hash bytea NOT NULL,
    event json NOT NULL,
    UNIQUE (run_id, sequence)
);
COMMENT ON TABLE continuum.events IS 'The log, with archive. Every other table but responses, previews, gateways and ledger is a fold of it';
COMMENT ON COLUMN continuum.events.event IS 'The very bytes that were hashed, which jsonb would not keep';

CREATE TABLE continuum.archive (LIKE continuum.events INCLUDING INDEXES);
COMMENT ON TABLE continuum.archive IS 'The events that compact has moved, unchanged';

CREATE VIEW continuum.all_events AS TABLE continuum.events UNION ALL TABLE continuum.archive;

CREATE TABLE continuum.facts (
    run_id text COLLATE "C",
    sequence bigint,
    PRIMARY KEY (run_id, sequence)
);
COMMENT ON TABLE continuum.facts IS 'The events that a run''s state is folded from';

CREATE TABLE continuum.states (
    run_id text COLLATE "C" PRIMARY KEY,
    state bytea NOT NULL
);
COMMENT ON TABLE continuum.states IS 'The state that each run''s newest checkpoint seals, as JSON';

CREATE TABLE continuum.heads (
    run_id text COLLATE "C" PRIMARY KEY,
    sequence bigint NOT NULL,
    hash text NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE continuum.runs (
    run_id text COLLATE "C" PRIMARY KEY,
    position bigint NOT NULL UNIQUE,
    goal text NOT NULL,
    tenant text,
    agent text,
    status text NOT NULL,
    created_at timestamptz NOT NULL,
    parent_run_id text,
    pinning json NOT NULL,
    capabilities json NOT NULL,
    checkpoint bigint,
    checkpoint_version bigint,
    fingerprint text,
    archived_through bigint NOT NULL,
    imported json
);
CREATE INDEX ON continuum.runs (position) WHERE status = 'started';

CREATE TABLE continuum.action_types (
    action_type text COLLATE "C" PRIMARY KEY,
    keying json NOT NULL,
    has_actions boolean NOT NULL,
    imported_scopes json NOT NULL
);

CREATE TABLE continuum.actions (
    action_id text COLLATE "C" PRIMARY KEY,
    position bigint NOT NULL UNIQUE,
    tenant text NOT NULL,
    action_type text NOT NULL,
    key text NOT NULL,
    run_id text COLLATE "C" NOT NULL,
    status text NOT NULL,
    external_id text,
    attempts bigint NOT NULL,
    updated_at timestamptz NOT NULL,
    response_since timestamptz,
    held_key text COLLATE "C",
    bare_key text COLLATE "C",
    state json NOT NULL
);
CREATE INDEX ON continuum.actions (held_key) WHERE held_key IS NOT NULL;
CREATE INDEX ON continuum.actions (status, position) WHERE held_key IS NULL AND status <> 'completed';
CREATE INDEX ON continuum.actions (bare_key) WHERE bare_key IS NOT NULL;
CREATE INDEX ON continuum.actions (response_since) WHERE response_since IS NOT NULL;
COMMENT ON COLUMN continuum.actions.state IS 'The whole row; the other columns repeat parts of it';
COMMENT ON COLUMN continuum.actions.held_key IS 'While in flight or unknown: the id of its key in any run';
COMMENT ON COLUMN continuum.actions.bare_key IS 'The id of its key with no tenant and no run, if it has either';

CREATE TABLE continuum.run_actions (
    run_id text COLLATE "C",
    position bigint,
    PRIMARY KEY (run_id, position)
);
COMMENT ON TABLE continuum.run_actions IS 'The actions, by position, that each run claimed or sent';

CREATE TABLE continuum.responses (
    position bigint PRIMARY KEY,
    response bytea NOT NULL
);
COMMENT ON TABLE continuum.responses IS 'Upstreams'' responses, by the position of their action';

CREATE TABLE continuum.grants (
    grant_id text COLLATE "C" PRIMARY KEY,
    action_id text NOT NULL
);

CREATE TABLE continuum.authorities (
    authority_id text COLLATE "C" PRIMARY KEY,
    consumer_run_id text NOT NULL,
    via_action_id text,
    consumed_at timestamptz NOT NULL,
    sequence bigint NOT NULL
);

CREATE TABLE continuum.memos (
    name text COLLATE "C" PRIMARY KEY,
    value json NOT NULL
);
COMMENT ON TABLE continuum.memos IS 'Small rows by name, such as the spans that have been seen';

CREATE TABLE continuum.previews (
    approval_id text COLLATE "C" PRIMARY KEY,
    preview bytea NOT NULL
);
COMMENT ON TABLE continuum.previews IS 'What approvers are shown of each request that waits for them';

CREATE TABLE continuum.gateways (
    gateway_id text PRIMARY KEY,
    connects_from inet DEFAULT inet_client_addr(),
    listens_at text,
    version text NOT NULL,
    started_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 50);

-- A paused gateway keeps its session. One that lost it has three seconds to come back, counted from
-- the server's own start if that is later.
CREATE VIEW continuum.live_gateways AS
SELECT * FROM continuum.gateways
WHERE greatest(seen_at, pg_postmaster_start_time()) > now() - interval '3 seconds'
    OR EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'continuum gateway ' || gateway_id);

-- For people. PostgreSQL cannot take apart JSON that has a NUL anywhere.
CREATE VIEW continuum.log AS
SELECT position, run_id, sequence,
    (fields ->> 'timestamp')::timestamptz AS "timestamp",
    fields ->> 'type' AS type,
    fields ->> 'origin' AS origin,
    fields -> 'payload' ->> 'action_id' AS action_id,
    fields -> 'payload' AS payload,
    encode(hash, 'hex') AS hash
FROM continuum.all_events,
    LATERAL (SELECT replace(event::text, '\u0000', '\u0020')::jsonb AS fields) AS parsed;
