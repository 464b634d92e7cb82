//! The server's settings, TLS and passwords.

use std::os::unix::fs::PermissionsExt;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

use super::database;
use crate::harness::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn synchronous_commit_off_is_refused_at_start_and_while_running() {
    let (upstream, server) = (Upstream::start(), Server::start());
    let world = World::with_ledger_in(Some(server.database()));
    world.configure(&charge_route(&upstream, AUTO));
    let gateway = world.gateway("--admin 127.0.0.1:0");
    let set = |setting: &str, readiness| {
        database(&world).ask(&format!("ALTER SYSTEM SET {setting}"));
        database(&world).ask("SELECT pg_reload_conf()");
        wait_until("the gateway notices", || gateway.admin("/readyz").status() == readiness);
    };
    set("synchronous_commit = off", 503);
    let refused = gateway.send(&charge(&upstream, 1));
    assert_eq!((refused.outcome().as_str(), upstream.hits()), ("503 store_unavailable", 0));
    assert!(refused.text().contains("synchronous_commit"));
    for command in ["gateway --port 0", "claim charge charge:1", "doctor"] {
        world.run(command).exits(1).says("synchronous_commit off");
    }
    world.run("actions").exits(0);

    database(&world).ask("ALTER SYSTEM SET fsync = off");
    set("synchronous_commit = local", 200);
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");
    world.run("claim charge charge:2").exits(0).says("fsync off");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn each_sslmode_checks_what_it_does_in_libpq() {
    let mut server = Server::start();
    let world = World::with_ledger_in(Some(server.database()));
    let open = |host: &str, options: &str| {
        world.run(&format!(
            "runs --db {}?{options}",
            database(&world).url().replace("127.0.0.1", host)
        ))
    };
    world.run("init").exits(0);
    open("localhost", "sslmode=require").exits(1).says("does not support TLS");

    let (ca_key, mut ca) = (KeyPair::generate().unwrap(), CertificateParams::default());
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca_pem = ca.self_signed(&ca_key).unwrap().pem();
    let issuer = Issuer::new(ca, ca_key);
    let issue = |name: &str| {
        let (key, mut leaf) =
            (KeyPair::generate().unwrap(), CertificateParams::new([name.into()]).unwrap());
        leaf.distinguished_name.push(DnType::CommonName, name);
        (leaf.signed_by(&key, &issuer).unwrap().pem(), key.serialize_pem())
    };
    let ((served, served_key), (ours, our_key)) = (issue("localhost"), issue("agent"));
    let rules = "local all all trust\nhostssl all agent all cert\nhostssl all all all trust\nhost postgres all all trust";
    database(&world).ask("CREATE ROLE agent LOGIN SUPERUSER");
    server.crash();
    for (name, text) in [
        ("server.crt", &*served),
        ("server.key", &served_key),
        ("ca.crt", &ca_pem),
        ("pg_hba.conf", rules),
    ] {
        std::fs::write(server.path(name), text).unwrap();
        std::fs::set_permissions(server.path(name), PermissionsExt::from_mode(0o600)).unwrap();
    }
    server.resume("-c ssl=on -c ssl_ca_file=ca.crt");
    for (name, text) in [
        ("ca.pem", ca_pem),
        ("other.pem", TestCa::new().pem()),
        ("our.pem", ours),
        ("our.key", our_key),
    ] {
        world.write(name, text);
    }

    for (host, options, failure) in [
        ("localhost", "sslmode=disable", Some("no encryption")),
        ("localhost", "", None),
        ("127.0.0.1", "sslmode=require", None),
        ("localhost", "sslmode=require&sslrootcert=other.pem", Some("invalid peer certificate")),
        ("127.0.0.1", "sslmode=verify-ca&sslrootcert=ca.pem", None),
        ("127.0.0.1", "sslmode=verify-full&sslrootcert=ca.pem", Some("not valid for name")),
        ("localhost", "sslmode=verify-full&sslrootcert=ca.pem", None),
        (
            "localhost",
            "sslmode=verify-full&sslrootcert=other.pem",
            Some("invalid peer certificate"),
        ),
        ("localhost", "sslmode=verify-full", Some("invalid peer certificate")),
        ("localhost", "sslmode=verify-full&sslrootcert=none.pem", Some("none.pem")),
        ("localhost", "user=agent", Some("client certificate")),
        ("localhost", "user=agent&sslcert=our.pem&sslkey=our.key", None),
    ] {
        open(host, options).exits(failure.map_or(0, |_| 1)).says(failure.unwrap_or(""));
    }
    world
        .run(&format!("runs --db {}?sslmode=verify-full", database(&world).url()))
        .says("sslrootcert=FILE");
    let by_socket = format!(
        "postgres://postgres@/{}?host={}&port={}",
        database(&world).name,
        server.path("").display(),
        database(&world).address().port()
    );
    world.run(&format!("runs --db {by_socket}")).exits(0);
    Ran::of(world.command("runs").env("PGSSLMODE", "verify-full")).exits(1).says("certificate");

    let with_variables =
        |variables: &str| world.shell(&format!("HOME=$PWD {variables} continuum runs"));
    world.shell("mkdir .postgresql; cp other.pem .postgresql/root.crt").exits(0);
    with_variables("PGSSLMODE=require").exits(1).says("invalid peer certificate");
    with_variables("PGREQUIRESSL=1").exits(1).says("invalid peer certificate");
    world.shell("cp ca.pem .postgresql/root.crt").exits(0);
    with_variables("PGSSLMODE=require").exits(0);
    with_variables("PGSSLMODE=verify-ca PGSSLMINPROTOCOLVERSION=TLSv1.3").exits(0);
    // This server asks for no password, so there is no exchange to bind to the channel.
    with_variables("PGCHANNELBINDING=require").exits(1).says("channel binding");
    with_variables("PGSSLCRL=revoked.pem").exits(2).says("PGSSLCRL");

    // As PostgreSQL's manual makes one: self-signed, and named only by its subject.
    server.crash();
    let key = server.path("server.key").display().to_string();
    world
        .shell(&format!(
            "openssl req -new -x509 -nodes -out own.pem -keyout {key} -subj /CN=localhost"
        ))
        .exits(0);
    std::fs::copy(world.path("own.pem"), server.path("server.crt")).unwrap();
    server.resume("-c ssl=on");
    open("localhost", "sslmode=verify-full&sslrootcert=own.pem").exits(0);
    open("127.0.0.1", "sslmode=verify-full&sslrootcert=own.pem")
        .exits(1)
        .says("not valid for name");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_password_reaches_no_output_no_file_and_no_command_of_execs() {
    let (upstream, mut server) = (Upstream::start(), Server::start());
    let world = World::with_ledger_in(Some(server.database()));
    world.configure(&charge_route(&upstream, AUTO));
    let name = &database(&world).name;
    database(&world).ask(&format!(
        "CREATE ROLE app LOGIN PASSWORD 'hunter2/@x'; ALTER DATABASE {name} OWNER TO app"
    ));
    server.crash();
    std::fs::write(
        server.path("pg_hba.conf"),
        "host all app all scram-sha-256\nhost all all all trust",
    )
    .unwrap();
    server.resume("");
    let url = |login: &str| database(&world).url().replace("postgres@", login);
    let right = url("app:hunter2%2F%40x@");
    let with = |url: &str, args: &str| {
        let mut command = world.command(args);
        command.env("CONTINUUM_DB", url).env("DATABASE_URL", &right).env("KEPT", "hunter");
        command
    };

    let gateway = Gateway::start(&mut with(&right, "gateway --port 0"));
    assert_eq!(gateway.send(&charge(&upstream, 1)).outcome(), "200 completed");
    let mut outputs = vec![
        Ran::of(&mut with(&url("app:hunter2-wrong@"), "runs"))
            .exits(1)
            .says("authentication failed"),
        Ran::of(&mut with(&url("app@"), "runs")).exits(1).says("PGPASSWORD"),
        Ran::of(with(&url("app@"), "exec env").env("PGPASSWORD", "hunter2/@x")).exits(0),
        Ran::of(&mut with(&right, "exec env")).exits(0).says("KEPT=hunter\n").says(&url("app@")),
        Ran::of(&mut with("", &format!("--db {right} exec true"))).exits(0).says("`ps` shows it"),
    ];
    for args in [
        "init --json",
        "doctor --json",
        "env",
        "check",
        "export",
        "backup --json",
        "migrate --to x.redb",
    ] {
        outputs.push(Ran::of(&mut with(&right, args)));
    }
    server.crash();
    let refusal = gateway.send(&charge(&upstream, 2)).text().to_owned();
    gateway.wait_for_log("not answering");
    outputs.push(Ran::of(&mut with(&right, "doctor")).exits(1).says("out of reach"));
    server.resume("");
    let log = gateway.stop();
    world.wait_until_no_gateway_lives();
    outputs.push(Ran::of(&mut with(&right, "migrate --json --to x.redb")).exits(0));
    outputs.push(Ran::of(&mut with("x.redb", &format!("migrate --json --to {right}"))).exits(0));

    for text in outputs.into_iter().flat_map(|it| [it.stdout, it.stderr]).chain([
        refusal,
        log,
        world.stored(),
    ]) {
        assert!(!text.contains("hunter2"), "{text}");
    }
    world.shell("! grep -r hunter2 . && ! find . | grep hunter2").exits(0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_variables_files_and_options_of_psql_lead_to_the_same_database() {
    let mut server = Server::start();
    let world = World::with_ledger_in(Some(server.database()));
    let name = &database(&world).name;
    database(&world)
        .ask(&format!("CREATE ROLE app LOGIN PASSWORD 'a:b'; ALTER DATABASE {name} OWNER TO app"));
    server.crash();
    std::fs::write(
        server.path("pg_hba.conf"),
        "host all app all scram-sha-256\nhost all all all trust",
    )
    .unwrap();
    server.resume("");
    let url = database(&world).url();
    let port = url.rsplit(':').next().unwrap().split('/').next().unwrap();
    world.write(".pgpass", format!("other:*:*:*:wrong\r\n127.0.0.1:{port}:{name}:app:a\\:b\r\n"));
    world.write(
        ".pg_service.conf",
        format!("[ledger]\nhost=127.0.0.1\nport={port}\nuser=app\ndbname={name}\n"),
    );
    let both = |variables: &str, url: &str, args: &str| {
        let continuum = env!("CARGO_BIN_EXE_continuum");
        world.shell(&format!(
            "export HOME=$PWD {variables}; set +e; psql -wc '' '{url}'; echo psql $?; CONTINUUM_DB='{url}' {continuum} {args}"
        ))
    };
    let full = format!("postgres://app@127.0.0.1:{port}/{name}");
    world.shell("chmod 644 .pgpass").exits(0);
    both("", &full, "runs").exits(1).says("psql 2").says("mode 0600");
    world.shell("chmod 600 .pgpass").exits(0);
    both("", &full, "start first-run --goal g").exits(0).says("psql 0");
    let options = "gssencmode=disable&keepalives_count=3&target_session_attrs=primary&client_encoding=UTF8&tcp_user_timeout=9000&sslsni=1";
    for (variables, url) in [
        (format!("PGUSER=app PGDATABASE={name}"), format!("postgres://127.0.0.1:{port}")),
        (
            format!("PGUSER=app PGDATABASE={name} PGHOST=127.0.0.1 PGPORT={port}"),
            "postgres://".into(),
        ),
        ("PGUSER=other PGDATABASE=other PGPORT=1".into(), format!("{full}?{options}")),
        (String::new(), format!("postgres://127.0.0.1/other?port={port}&user=app&dbname={name}")),
        ("PGUSER=other".into(), "postgres://?service=ledger".into()),
    ] {
        both(&variables, &url, "runs").exits(0).says("psql 0").says("first-run");
    }
}
