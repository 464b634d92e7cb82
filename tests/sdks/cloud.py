"""boto3 against moto. `setup` and `count` talk to moto directly, and the rest is an agent."""

import hashlib
import io
import json
import sys
import zipfile
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

ANYTHING = {
    "Version": "2012-10-17",
    "Statement": [{"Effect": "Allow", "Action": "*", "Resource": "*"}],
}
SENDER = "agent@example.com"
TOPIC = "arn:aws:sns:us-east-1:123456789012:news"
LARGE = bytes(range(256)) * 4096 * 12


def direct(service, **keys):
    return boto3.client(
        service, endpoint_url=sys.argv[2], region_name="us-east-1", verify=False, **keys
    )


def as_owner(service):
    return direct(service, **json.loads(Path("owner.json").read_text()))


def setup():
    """Makes a user, and writes the temporary keys of a role for the gateway."""
    iam = direct("iam", aws_access_key_id="setup", aws_secret_access_key="setup")
    iam.create_user(UserName="owner")
    iam.put_user_policy(UserName="owner", PolicyName="all", PolicyDocument=json.dumps(ANYTHING))
    key = iam.create_access_key(UserName="owner")["AccessKey"]
    keys = {
        "aws_access_key_id": key["AccessKeyId"],
        "aws_secret_access_key": key["SecretAccessKey"],
    }
    Path("owner.json").write_text(json.dumps(keys))

    principal = {"AWS": "*", "Service": "lambda.amazonaws.com"}
    trust = {
        **ANYTHING,
        "Statement": [{"Effect": "Allow", "Action": "sts:AssumeRole", "Principal": principal}],
    }
    iam = as_owner("iam")
    role = iam.create_role(RoleName="agent", AssumeRolePolicyDocument=json.dumps(trust))["Role"][
        "Arn"
    ]
    iam.put_role_policy(RoleName="agent", PolicyName="all", PolicyDocument=json.dumps(ANYTHING))
    as_owner("ses").verify_email_identity(EmailAddress=SENDER)
    as_owner("s3").create_bucket(Bucket="reports")
    as_owner("s3").put_bucket_versioning(
        Bucket="reports", VersioningConfiguration={"Status": "Enabled"}
    )
    as_owner("dynamodb").create_table(
        TableName="stock",
        KeySchema=[{"AttributeName": "id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "id", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    code = io.BytesIO()
    with zipfile.ZipFile(code, "w") as archive:
        archive.writestr("f.py", "def f(event, context): return event")
    as_owner("lambda").create_function(
        FunctionName="ship",
        Runtime="python3.11",
        Role=role,
        Handler="f.f",
        Code={"ZipFile": code.getvalue()},
    )
    temporary = as_owner("sts").assume_role(RoleArn=role, RoleSessionName="gateway")["Credentials"]
    print(temporary["AccessKeyId"], temporary["SecretAccessKey"], temporary["SessionToken"])


def client(service):
    config = Config(s3={"addressing_style": "path"}, retries={"mode": "standard"})
    return boto3.client(service, region_name="us-east-1", config=config)


def work():
    """Makes one write of each kind, and prints their receipts."""
    s3 = client("s3")
    s3.put_object(Bucket="reports", Key="2026/q4.json", Body=b"{not json")
    s3.upload_fileobj(io.BytesIO(LARGE), "reports", "parts.bin")
    assert s3.get_object(Bucket="reports", Key="2026/q4.json")["Body"].read() == b"{not json"
    queue = client("sqs").create_queue(QueueName="orders")["QueueUrl"]
    client("sns").create_topic(Name="news")
    client("dynamodb").put_item(TableName="stock", Item={"id": {"S": "a"}})
    client("dynamodb").update_item(
        TableName="stock",
        Key={"id": {"S": "b"}},
        UpdateExpression="SET #s = :s",
        ExpressionAttributeNames={"#s": "state"},
        ExpressionAttributeValues={":s": {"S": "sold"}},
    )
    email = {"Subject": {"Data": "Hi"}, "Body": {"Text": {"Data": "é & <b>"}}}
    to = {"ToAddresses": ["you@example.com"]}
    entries = [{"Id": "1", "MessageBody": "ship 43"}]
    receipts = [
        client("sqs").send_message(QueueUrl=queue, MessageBody="ship 42")["MessageId"],
        client("sqs").send_message_batch(QueueUrl=queue, Entries=entries)["Successful"],
        client("sns").publish(TopicArn=TOPIC, Message="shipped")["MessageId"],
        client("ses").send_email(Source=SENDER, Destination=to, Message=email)["MessageId"],
        client("sesv2").send_email(
            FromEmailAddress=SENDER, Destination=to, Content={"Simple": email}
        )["MessageId"],
        client("lambda").invoke(FunctionName="ship", Payload=b'{"order": 42}')["StatusCode"],
        client("ec2").run_instances(ImageId="ami-12c6146b", MinCount=1, MaxCount=1)[
            "ReservationId"
        ],
    ]
    print(json.dumps(receipts))


def add():
    client("dynamodb").update_item(
        TableName="stock",
        Key={"id": {"S": "counter"}},
        UpdateExpression="ADD n :one",
        ExpressionAttributeValues={":one": {"N": "1"}},
    )


def stream():
    s3 = client("s3")
    s3.put_object(Bucket="reports", Key="whole.bin", Body=LARGE)
    for key in ["whole.bin", "parts.bin"]:
        stored = s3.get_object(Bucket="reports", Key=key)["Body"].read()
        assert hashlib.sha256(stored).digest() == hashlib.sha256(LARGE).digest()


def refused():
    """Prints what boto3 shows of a refusal in each protocol, and how often it retried."""
    for call in [
        lambda: client("s3").delete_bucket(Bucket="reports"),
        lambda: client("sqs").delete_queue(QueueUrl="https://sqs.us-east-1.amazonaws.com/1/orders"),
        lambda: client("sns").delete_topic(TopicArn=TOPIC),
        lambda: client("dynamodb").delete_table(TableName="stock"),
        lambda: client("lambda").delete_function(FunctionName="ship"),
        lambda: client("ec2").delete_vpc(VpcId="vpc-1"),
    ]:
        try:
            call()
        except ClientError as error:
            reply = error.response
            print(
                reply["ResponseMetadata"]["RetryAttempts"],
                reply["Error"]["Code"],
                reply["Error"]["Message"],
            )


def count():
    """Prints what moto itself holds."""
    sqs = as_owner("sqs")
    queue = sqs.get_queue_url(QueueName="orders")["QueueUrl"]
    waiting = sqs.get_queue_attributes(QueueUrl=queue, AttributeNames=["All"])["Attributes"]
    counter = as_owner("dynamodb").get_item(TableName="stock", Key={"id": {"S": "counter"}})
    counts = {
        "messages": int(waiting["ApproximateNumberOfMessages"]),
        "emails": int(as_owner("ses").get_send_quota()["SentLast24Hours"]),
        "instances": len(as_owner("ec2").describe_instances()["Reservations"]),
        "versions": len(as_owner("s3").list_object_versions(Bucket="reports")["Versions"]),
        "counter": int(counter["Item"]["n"]["N"]),
    }
    print(json.dumps(counts))


for name in sys.argv[1].split(","):
    globals()[name]()
