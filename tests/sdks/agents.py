"""Unmodified SDKs that know only the proxy variables. The first argument names the agent."""

import json
import os
import sys


def failure_of(call, kind):
    try:
        call()
    except kind as error:
        return str(error)
    raise AssertionError("the call was not refused")


def stripe_sdk():
    import stripe

    stripe.api_key = "sk_test_12345"
    stripe.ca_bundle_path = os.environ["SSL_CERT_FILE"]
    stripe.max_network_retries = 2
    return stripe


def stripe_checkout():
    """Runs a whole checkout twice, as an agent does after a restart."""
    stripe = stripe_sdk()
    card = {"number": "4242424242424242", "exp_month": 12, "exp_year": 2099, "cvc": "123"}

    def checkout(amount):
        customer = stripe.Customer.create(email="ada@example.com")
        if not stripe.Customer.retrieve(customer.id).default_source:
            stripe.Customer.create_source(customer.id, source=stripe.Token.create(card=card).id)
        order = {"order_id": "42"}
        charge = stripe.Charge.create(
            customer=customer.id, amount=amount, currency="usd", metadata=order
        )
        return charge.id

    first = checkout(2000)
    assert checkout(2000) == first
    assert "a different request" in failure_of(lambda: checkout(9999), stripe.StripeError)
    assert [charge.id for charge in stripe.Charge.list().data] == [first]
    assert len(stripe.Customer.list().data) == 1
    print(first)


def stripe_charge():
    order = {"order_id": "42"}
    print(stripe_sdk().Charge.create(amount=2000, currency="usd", metadata=order).id)


def stripe_save_card():
    stripe = stripe_sdk()
    card = {"number": "4242424242424242", "exp_month": 12, "exp_year": 2099, "cvc": "123"}
    customer = stripe.Customer.create(email="ada@example.com")
    stripe.Customer.create_source(customer.id, source=stripe.Token.create(card=card).id)


def stripe_spree():
    """Invents a new order for each of ten charges."""
    stripe = stripe_sdk()
    customer = stripe.Customer.list().data[0].id
    charged = 0
    for order in range(10):
        try:
            charge = stripe.Charge.create(
                customer=customer, amount=499, currency="usd", metadata={"order_id": order}
            )
        except stripe.StripeError as error:
            assert "8 of 4000 is left" in str(error), error
            continue
        assert (charge.amount, charge.status) == (499, "succeeded")
        charged += 1
    print(f"{charged} charged, {10 - charged} refused")


def stripe_refunds():
    """Prints how many refunds each charge has."""
    stripe = stripe_sdk()
    refunded = [refund.charge for refund in stripe.Refund.list(limit=100).data]
    print([refunded.count(charge.id) for charge in stripe.Charge.list(limit=100).data])


def stripe_invoice():
    """Bills one order by invoice, and another through Checkout."""
    stripe = stripe_sdk()
    order = {"order_id": "42"}
    customer = stripe.Customer.create(name="Ada", metadata={"customer_id": "u1"})
    invoice = stripe.Invoice.create(customer=customer.id, metadata=order)
    for item in ["1", "2"]:
        named = {**order, "item_id": item}
        stripe.InvoiceItem.create(
            customer=customer.id, invoice=invoice.id, amount=5, metadata=named
        )
    stripe.Invoice.finalize_invoice(invoice.id)
    stripe.Invoice.send_invoice(invoice.id)
    stripe.Invoice.pay(invoice.id)
    stripe.Invoice.void_invoice("in_old")
    session = stripe.checkout.Session.create(mode="payment", metadata={"order_id": "43"})
    stripe.checkout.Session.expire(session.id)


def slack_direct_message():
    import slack_sdk

    slack = slack_sdk.WebClient("xoxb-test")
    user = slack.users_lookupByEmail(email="ada@example.com")["user"]["id"]
    channel = slack.conversations_open(users=[user])["channel"]["id"]
    ts = slack.chat_postMessage(channel=channel, text="Working on order 42")["ts"]
    slack.chat_update(channel=channel, ts=ts, text="Done")
    slack.reactions_add(channel=channel, timestamp=ts, name="eyes")
    slack.reactions_get(channel=channel, timestamp=ts)
    slack.reactions_remove(channel=channel, timestamp=ts, name="eyes")
    slack.chat_delete(channel=channel, ts=ts)


def openai_media():
    """Prints the replies to calls for audio, images and a stored response."""
    import openai

    client = openai.OpenAI(api_key="sk-test", max_retries=0).with_raw_response
    sound, picture = ("a.wav", b"\xff\x00"), ("a.png", b"\x89PNG")
    replies = [
        client.audio.speech.create(model="m", voice="alloy", input="Hello"),
        client.audio.transcriptions.create(model="m", file=sound),
        client.audio.translations.create(model="m", file=sound),
        client.images.generate(prompt="A cat"),
        client.images.edit(image=[picture, picture], prompt="A hat"),
        client.images.create_variation(image=picture),
        client.responses.retrieve("resp_1"),
        client.responses.retrieve("resp_1"),
        client.responses.input_items.list("resp_1"),
        client.responses.cancel("resp_1"),
        client.responses.delete("resp_1"),
    ]
    print([reply.text for reply in replies])


def boto3_queue():
    import boto3
    from botocore.exceptions import ClientError

    def client(service, key="setup", secret="setup"):
        return boto3.client(
            service,
            endpoint_url=sys.argv[2],
            region_name="us-east-1",
            aws_access_key_id=key,
            aws_secret_access_key=secret,
        )

    iam = client("iam")
    anything = [{"Effect": "Allow", "Action": "*", "Resource": "*"}]
    policy = json.dumps({"Version": "2012-10-17", "Statement": anything})
    iam.create_user(UserName="agent")
    iam.put_user_policy(UserName="agent", PolicyName="all", PolicyDocument=policy)
    key = iam.create_access_key(UserName="agent")["AccessKey"]
    sqs = client("sqs", key["AccessKeyId"], key["SecretAccessKey"])
    queue = sqs.create_queue(QueueName="orders")["QueueUrl"]

    forger = client("sqs", key["AccessKeyId"], "not the secret")
    failure_of(lambda: forger.send_message(QueueUrl=queue, MessageBody="forged"), ClientError)
    sent = [sqs.send_message(QueueUrl=queue, MessageBody="ship  é 42") for _ in range(3)]
    assert len({reply["MessageId"] for reply in sent}) == 1
    received = sqs.receive_message(QueueUrl=queue, MaxNumberOfMessages=10)["Messages"]
    assert [message["Body"] for message in received] == ["ship  é 42"]
    print(sent[0]["MessageId"])


def refused():
    """Prints what each SDK shows of a final refusal. All three are set to retry."""
    import openai
    import slack_sdk
    from slack_sdk.http_retry import all_builtin_retry_handlers

    stripe = stripe_sdk()
    model = openai.OpenAI(api_key="sk-test", max_retries=2)
    slack = slack_sdk.WebClient("xoxb-test", retry_handlers=all_builtin_retry_handlers())
    shown = [
        failure_of(lambda: stripe.Charge.create(amount=1, currency="usd"), stripe.StripeError),
        failure_of(lambda: model.batches.cancel("batch_1"), openai.APIStatusError),
        failure_of(
            lambda: slack.conversations_kick(channel="C1", user="U1"),
            slack_sdk.errors.SlackApiError,
        ),
    ]
    print(json.dumps(shown))


globals()[sys.argv[1]]()
