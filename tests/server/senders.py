"""The headers that each kind of sender puts on a body, written from its documentation."""

import base64
import hmac
import time
import uuid

SECRET = "whsec_" + base64.b64encode(b"the secret that tests share").decode()
OTHER = "whsec_" + base64.b64encode(b"a secret that nobody gave out").decode()


def github(body, delivery="d1", secret=SECRET):
    signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
    return {
        "X-GitHub-Event": "issues",
        "X-GitHub-Delivery": delivery,
        "X-Hub-Signature-256": f"sha256={signature}",
    }


def sentry(body, delivery=None, secret=SECRET):
    return {
        "Request-ID": uuid.uuid4().hex,
        "Sentry-Hook-Resource": "issue",
        "Sentry-Hook-Signature": hmac.new(secret.encode(), body, "sha256").hexdigest(),
    }


def standard(body, delivery="d1", secret=SECRET, age=0):
    key, sent = base64.b64decode(secret.removeprefix("whsec_")), int(time.time()) - age
    signature = hmac.digest(key, f"{delivery}.{sent}.".encode() + body, "sha256")
    return {
        "webhook-id": delivery,
        "webhook-timestamp": str(sent),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }


def token(body=None, delivery="", secret=SECRET):
    return {"Idempotency-Key": delivery, "Authorization": f"Bearer {secret}"}


SENDERS = {sign.__name__: sign for sign in (github, sentry, standard, token)}
