import ssl
import subprocess

import pytest

CHARGE = """
import stripe, urllib.request, requests, httpx
before = dict(os.environ)
with Continuum().route_clients("job") as routing:
    assert Continuum().route_clients("job") is routing
    stripe.api_key = "sk_test_dummy"
    stripe.enable_telemetry = False
    print(stripe.Charge.create(amount=5, currency="usd", metadata={"order_id": ORDER}).id)
    url, body = "https://api.stripe.com/v1/charges", {"metadata[order_id]": "plain"}
    print(requests.post(url, data=body).json()["id"], httpx.post(url, data=body).json()["id"])
    print(urllib.request.urlopen(url, b"metadata[order_id]=plain").status)
    act("charged")
assert dict(os.environ) == before
"""


@pytest.fixture
def stripe_server(project, upstream):
    def openssl(arguments):
        new_key = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        subprocess.run(["openssl", *f"{new_key} {arguments}".split()], check=True)

    project.configure(f"""
        upstream_ca = "../root.pem"
        [connect_to]
        "api.stripe.com:443" = "{upstream.address}"
        [[routes]]
        host = "api.stripe.com"
        action_type = "charge"
        key_template = "{{metadata.order_id}}"
        claim = "auto"
        lookalike = {{ same = ["amount"] }}
        [approvals]
        hold = "1ms"
    """)
    openssl("-subj /CN=root -keyout root.key -out root.pem")
    openssl(
        "-subj /CN=api -keyout api.key -out api.pem -CA root.pem -CAkey root.key "
        "-addext subjectAltName=DNS:api.stripe.com -addext basicConstraints=CA:FALSE"
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("api.pem", "api.key")
    upstream.socket = context.wrap_socket(upstream.socket, server_side=True)
    upstream.start()
    return upstream


@pytest.mark.parametrize("is_standing", [False, True])
def test_one_call_sends_every_client_through_a_gateway(project, stripe_server, is_standing):
    variables = {"CONTINUUM_URL": project.gateway(), "CONTINUUM_RUN": "job"} if is_standing else {}
    for _ in range(2):
        ran = project.script(CHARGE.replace("ORDER", "42"), **variables)
        assert ran.stdout.split() == ["ch_1", "ch_2", "ch_2", "200"], ran.stderr
    assert len(stripe_server.seen) == 2
    assert {action["run_id"] for action in project.json("actions")["actions"]} == {"job"}


def test_a_kill_counts_as_a_crash_so_a_new_id_is_held(project, stripe_server):
    script = CHARGE.replace("ORDER", "os.urandom(4).hex()")
    project.script(script, KILL_AT="charged")
    assert "possible_repeat" in project.script(script).stderr
    assert len(stripe_server.seen) == 2
