import json
import random
import string

import pytest

from evs._secrets import find_secrets, mask_all, mask_secrets


def noise(length, alphabet=string.ascii_letters + string.digits):
    """Made at run time, so that no scanner takes this file for a leak."""
    return "".join(random.Random(length).choices(alphabet, k=length - 2)) + "42"


GITHUB = "ghp_" + noise(36)
PEM = "-----{} RSA PRIVATE KEY-----"
KINDS = [
    ("anthropic-api-key", "{}", f"sk-ant-api03-{noise(93)}AA"),
    ("openai-api-key", "{}", f"sk-proj-{noise(74)}T3BlbkFJ{noise(74)}"),
    ("github-pat", "GH_TOKEN={}", GITHUB),
    ("stripe-access-token", "{}", "sk_live_" + noise(24)),
    ("generic-credential-uri", "postgres://app:{}@db.acme.test/app", noise(14)),
    (
        "private-key",
        "{}",
        "\n".join([PEM.format("BEGIN"), noise(64), noise(63), PEM.format("END")]),
    ),
    ("assigned-secret", 'MY_API_KEY="{}"', noise(32)),
    ("assigned-secret", "password: {}", noise(15)),
    ("authorization-header", "Authorization: Bearer {}", noise(40)),
    ("aws-key-id", "{}", "AKIA" + noise(16, string.ascii_uppercase)),
    ("sk-key", "{}", "sk-gw-" + noise(40)),
]


@pytest.mark.parametrize(("rule", "setting", "secret"), KINDS, ids=[kind[0] for kind in KINDS])
def test_a_secret_is_found_and_masked(rule, setting, secret):
    text = f"é\0\ud83d see {setting.format(secret)} now"
    [found] = find_secrets(text)
    assert (found.rule, text[found.start : found.end]) == (rule, secret)
    assert mask_secrets(text) == text.replace(secret, f"[secret: {rule}]")


@pytest.mark.parametrize(("rule", "setting", "secret"), KINDS, ids=[kind[0] for kind in KINDS])
def test_a_secret_is_masked_inside_json(rule, setting, secret):
    masked = mask_secrets(json.dumps({"command": f"first\n{setting.format(secret)}\nlast"}))
    assert json.loads(masked) == {"command": f"first\n{setting.format(f'[secret: {rule}]')}\nlast"}


@pytest.mark.parametrize(
    "text",
    [
        "",
        "token = tokenizer.next_token_of(line_1)",
        "api_key = os.environ['ANTHROPIC_API_KEY']",
        "commit 3f786850e387550fdab836ed7e6dc881de23001b",
        "max_output_token: 4096",
        "pip install scikit-learn task-runner-for-the-whole-of-2024-and-2025",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask_secrets(text) == text


def test_a_column_is_masked_like_its_texts():
    texts = [None, "", "password:", noise(20), f"{GITHUB} and {GITHUB}"] * 500
    assert mask_all(texts) == [text and mask_secrets(text) for text in texts]
    assert mask_all(texts)[-1] == "[secret: github-pat] and [secret: github-pat]"
