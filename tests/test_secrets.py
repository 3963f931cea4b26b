import json
import random
import re
import string

import pytest

from evs._secrets import detect_secrets, is_distinctive
from evs.eventstore.redaction import iter_strings
from evs.projections.masking import Masker, mask_texts


def noise(length, alphabet=string.ascii_letters + string.digits):
    """Made at run time, so that no scanner takes this file for a leak."""
    return "".join(random.Random(length).choices(alphabet, k=length - 2)) + "42"


def mask_secrets(text):
    return mask_texts([text])[0]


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
    assert detect_secrets([("", text)]) == {secret: rule}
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
        "password = request.form['password']",
        "def log_in(user: str, password: str, token: Token2 = None):",
        'password = input("Password: ") or ask("again")',
        "connect(password=password, api_key=settings.api_key2)",
        "DB_PASSWORD=${DB_PASSWORD} API_KEY=<your-key> SECRET=$SECRET",
        "postgres://app:${PASSWORD}@db/app and http://localhost:8000/@me",
        "Use the --password option, and reset your password: then log in.",
        "const privateKey = hexToBytes(keyHex), secret: Uint8Array, token: !!hasE2EToken",
        "PWD=/home/someone/project2 tests_passed=12345678",
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert mask_secrets(text) == text


@pytest.mark.parametrize(
    ("setting", "secret"),
    [
        ("Use API_KEY={}.", noise(20)),
        ("the account (password: {}) for tests", noise(16)),
        ("[token={}]", noise(24)),
        ("set DB_PASSWORD={} now", "Rk4$" + noise(12)),
        ("set DB_PASSWORD='{}' now", noise(14) + "&(x" + noise(6)),
        ("SECRET_KEY = '{}'", "django-insecure-3k$a(2p!x9=q&z4m)" + noise(9)),
        ("**Password:** `{}`", noise(13)),
        ("https://acme.test/v1?api_key={}&page=2", noise(28)),
        ("https://acme.test/v1?page=2&key={}#top", noise(28)),
        ("https://acme.test/blob?sig={}", noise(30) + "%3D"),
        ("redis://:{}@cache:6379", "p@" + noise(9)),
        ("deploy --password {} --verbose", "swordfish"),
        ("deploy --api-key={}", noise(22)),
        ("mysql -u root -p{} shop", "hunter2"),
        ("sshpass -p {} ssh acme.test", "hunter2"),
        ("Server=db;Pwd={};Database=shop", "hunter2"),
        ("<password>{}</password>", "hunter2"),
        ("db:\n  password: {}\n", "swordfish"),
        ("- name: API_TOKEN\n  value: {}", noise(21)),
        ("{{'password': '{}'}}", "correct horse battery"),
    ],
)
@pytest.mark.parametrize("spell", [str, json.dumps])
def test_a_value_is_masked_whole_whatever_is_around_it(setting, secret, spell):
    masked = re.sub(r"\[secret: [\w-]+]", "X", mask_secrets(spell(setting.format(secret))))
    assert masked == spell(setting.format("X"))


@pytest.mark.parametrize("setting", ["use API_KEY={}.", "(password: {})", "DB_PASSWORD='{}'"])
@pytest.mark.parametrize("more", ["", string.digits + "+/", string.digits + "!@#$%^&*()-_=+.,;:?"])
def test_nearly_every_random_value_is_masked_there_and_elsewhere(setting, more):
    rng = random.Random(setting)
    keys = ["".join(rng.choices(string.ascii_letters + more, k=20)) for _ in range(200)]
    masked = mask_texts([f"{setting.format(key)} and {key}" for key in keys])
    assert sum(key[6:14] in text for key, text in zip(keys, masked, strict=True)) <= 2


def test_a_structured_field_is_masked_by_its_name():
    def build(secret):
        variable = {"name": "DB_PASSWORD", "value": secret}
        return {"password": secret, "env": [variable], "argv": ["--password", secret], "db": "shop"}

    masker = Masker(detect_secrets(iter_strings(build("shop"))))
    assert masker.value(build("shop")) == build("[secret: assigned-secret]")


@pytest.mark.parametrize("word", ["postgres", "hunter2", "shop_production", "mysecretpassword"])
def test_an_ordinary_value_is_masked_only_as_a_credential(word):
    assert not is_distinctive(word)
    url, rule = mask_texts([f"{word}://{word}:{word}@db/{word}", f"Never restart {word}."])
    assert re.sub(r"\[.*]", "X", url) == f"{word}://{word}:X@db/{word}"
    assert rule == f"Never restart {word}."


def test_a_key_that_was_cut_or_numbered_before_it_was_logged_is_masked():
    lines = [noise(64), noise(63), noise(62)]
    shown = "".join(f"{n:6}→{line}\n" for n, line in enumerate([PEM.format("BEGIN"), *lines], 1))
    texts = mask_texts([shown, f"it has {lines[1][9:40]} in it", f"{GITHUB} or {GITHUB[:9]}…"])
    assert not any(line[20:30] in text for line in lines for text in texts)
    assert texts[2] == "[secret: github-pat] or [secret: github-pat]…"
