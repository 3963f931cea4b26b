import html
import json
import random
import re
import string
from urllib.parse import quote_plus

import pytest

from evs._secrets import detect_secrets, is_distinctive
from evs.eventstore import redaction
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
        "let{accessToken:e,userRole:s}=(0,t.f)();return(0,i.f)({queryKey:n.list})",
        "private_key = ed25519.Ed25519PrivateKey.from_private_bytes(data)",
        '"password"===i&&(0,a.jsx)(n.f,{variant:1})',
        "export ANTHROPIC_API_KEY=sk-ant-...",
        "docker run -d mongo -p 27017:27017 && curl x && docker run -u 1000:1000 y",
        '["docker", "run", "mongo", "-p", "27017:27017"], ["mkdir", "-p", "shop"]',
        "vault login -method=oidc role=deploy",
        "ssh -i ~/.ssh/deploy-key root@203.0.113.200",
        "Fix the token\n3f786850e387550fdab836ed7e6dc881de23001b",
        "Rotate the token in commit 3f786850e387550fdab836ed7e6dc881de23001b",
        '{"token": null, "etag": "3f786850e387550fdab836ed7e6dc881de23001b"}',
        "cache_key = '3f786850e387550fdab836ed7e6dc881de23001b'",
        "SSH_KEY=~/.ssh/id_ed25519 DEPLOY_KEY=/home/bob2/.ssh/id_ed25519",
        "GOOGLE_APPLICATION_CREDENTIALS=/srv/keys/shop-prod-4f2a9c81d7e3.json",
        "secret: projects/123456789012/secrets/db/versions/3",
        "CACHE_KEY=build-3f786850e387550fdab836ed7e6dc881de23001b",
        "https://github.com/acme/mcp/tree/3f786850e387550fdab836ed7e6dc881de23001b/src/mcp",
        "http://localhost:8000/sessions/3f2b8c1e-9a4d-4e6f-b7c2-5d1e8f0a9b3c/sse",
        "https://mcp.acme.test/v1/servers/streamable-http-2025-03-26/mcp",
        "https://raw.githubusercontent.com/acme/a/3f786850e387550fdab836ed7e6dc881de23001b/src/mcp",
        "http://localhost:3000/api/chats/3f2b8c1e-9a4d-4e6f-b7c2-5d1e8f0a9b3c/sse",
        "mongodb+srv://app:<password>@cluster0.x7k2q.mongodb.net/shop?retryWrites=true",
        "SSH_KEY=$HOME/.ssh/id_ed25519 DEPLOY_KEY=${HOME}/.ssh/id_ed25519",
        r'{"credentials": "C:\\Users\\bob\\keys\\shop.json"}',
        "TLS_KEY=tls-prod-2024.pem curl --key client2024.key",
        "IDEMPOTENCY_KEY=3f2b8c1e-9a4d-4e6f-b7c2-5d1e8f0a9b3c",
        "Fixed the token refresh in 3f786850e387550fdab836ed7e6dc881de23001b",
        "https://acme.test/error?code=ERR_CONNECTION_REFUSED_42",
        "http://localhost:4873/Xk3Fq9Zt7Lw2Bv8N/pkg@2",
        '[\n  "make_token",\n  "make_xml_tags_v2",\n]',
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
        ("machine acme.test\n  login bob\n  password {}\n", "swordfish"),
        ("docker login -u ci -p {} acme.test", "swordfish"),
        ("echo {} | docker login --password-stdin", "swordfish"),
        ("redis-cli -h cache -a {} ping", "swordfish"),
        ("CREATE USER app WITH PASSWORD '{}';", "swordfish"),
        ("ALTER USER 'a'@'%' IDENTIFIED BY '{}';", "swordfish"),
        ("db:5432:shop:app:{}", "swordfish"),
        ("[db]\npassword = {}\n", "swordfish"),
        ("JWT_SECRET={}", "swordfish"),
        ("ENV DB_PASSWORD {}", "hunter2"),
        ("define('DB_PASSWORD', '{}');", "hunter2"),
        ("the password is {}, I think", "hunter2"),
        ("my OpenAI key is {}.", noise(30)),
        ("aws configure set aws_secret_access_key {}", noise(39)),
        ('const apiKey: string = "{}";', noise(25)),
        ('os.getenv("SECRET_KEY", "{}")', noise(26)),
        ("TOKEN=${{TOKEN:-{}}}", noise(27)),
        ("API_KEY_STAGING={}", noise(29)),
        ("api_token: >-\n  {}\n", noise(31)),
        ("     7\t- name: API_TOKEN\n     8\t  value: {}", noise(33)),
        ("<key>APIKey</key>\n<string>{}</string>", noise(34)),
        ("\x1b[32mAPI_KEY\x1b[0m={}", noise(35)),
        ("| API_KEY | {} |", noise(37)),
        ('name,password,role\n"Doe, J",{},admin\n', noise(17)),
        ("id\tapi_key\n1\t{}\n", noise(18)),
        (" id | token\n----+------\n  1 | {}\n", noise(19)),
        ("Cookie: theme=dark; sid={}; a=b", noise(38)),
        ("next=https%3A%2F%2Facme.test%3Ftoken%3D{}%26page%3D2", noise(41)),
        ("https://{}@acme.test/a.git", noise(42)),
        ("Use this token for the deploy: {}", noise(43)),
        ('variable "db_password" {{\n  default = "{}"\n}}', noise(44)),
        ('server.login("bob@acme.test", "{}")', noise(45)),
        ("app:{}@tcp(db:3306)/shop", "swordfish"),
        ("https://acme.test/mcp/s/{}/sse", noise(46)),
        ("Add https://acme.test/api/{}/mcp.", noise(47) + "=="),
        ("https://mcp.acme.test/{}/mail", "3f2b8c1e-9a4d-4e6f-b7c2-5d1e8f0a9b3c"),
        ("https://hooks.slack.com/services/T0MTX6T5B/B0C6O3HDPHJ/{}", noise(24)),
        ("https://discord.com/api/webhooks/8819146949533212792/{}", noise(68)),
        ("https://api.telegram.org/{}/getMe", "bot123456789:AA" + noise(33)),
        ("mongodb+srv://app:{}@cluster0.x7k2q.mongodb.net/shop", noise(16)),
        ("https://acme.test/a?page=2&amp;key={}", noise(48)),
        ("https://acme.test/a?X-Amz-Expires=60&X-Amz-Signature={}", noise(64, "0123456789abcdef")),
        ("Authorization: Bot {}", noise(49)),
        ("echo {} | sudo -S ls", "swordfish"),
        ("API_TOKEN={}", "team/prod/" + noise(50)),
        ("postgres://app:{}@db:5432/shop", f"{noise(9)}/{noise(22)}="),
        ("- name: DB_PASSWORD\n  value: {}\n", "swordfish"),
        ("${{DB_PASSWORD:-{}}}", "swordfish"),
        ("cypress run --record --key {}", noise(51)),
        ("https://acme.test/weather?q=Oslo&appid={}", noise(32, "0123456789abcdef")),
        ("https://acme.test/api/run?code={}", noise(52) + "=="),
        ("client-key-data: {}\n", noise(2000)),
        ("HASH_SALT={}", noise(53)),
        ("define('NONCE_SALT', '{}');", noise(54)),
        ("vault login {}", noise(55)),
        ("vault operator unseal {}", noise(56)),
        ('run(["mysql", "-u", "root", "-p{}", "shop"])', "swordfish"),
        ("command: ['redis-cli', '-a', '{}']", "swordfish"),
        ('[\n  "docker",\n  "login",\n  "-p",\n  "{}"\n]', "swordfish"),
    ],
)
@pytest.mark.parametrize("spell", [str, json.dumps])
def test_a_value_is_masked_whole_whatever_is_around_it(setting, secret, spell):
    masked = re.sub(r"\[secret: [\w-]+]", "X", mask_secrets(spell(setting.format(secret))))
    assert masked == spell(setting.format("X"))


@pytest.mark.parametrize(
    "setting",
    [
        "ACME_API_KEY={}",
        "tool --password {} --go",
        "postgres://app:{}@db/shop",
        "https://acme.test/?token={}&page=1",
        "<password>{}</password>",
    ],
)
@pytest.mark.parametrize("key", [noise(30), "ghp_" + noise(36)])
def test_a_mask_is_not_taken_for_a_secret(setting, key):
    masked = mask_secrets(setting.format(key))
    assert key not in masked and detect_secrets([("", masked)]) == {}
    assert mask_secrets(masked) == masked


@pytest.mark.parametrize(
    "setting",
    [
        "ACME_TOKEN=“{}”",
        "the token is “{}”",
        "token: {}—keep it",
        "token\uff1a{}。请使用",
        "token={}を使う",
    ],
)
def test_a_value_ends_where_prose_goes_on_without_a_space(setting):
    assert list(detect_secrets([("", setting.format(noise(30)))])) == [noise(30)]


@pytest.mark.parametrize("setting", ["use API_KEY={}.", "(password: {})", "DB_PASSWORD='{}'"])
@pytest.mark.parametrize("more", ["", string.digits + "+/", string.digits + "!@#$%^&*()-_=+.,;:?"])
def test_nearly_every_random_value_is_masked_there_and_elsewhere(setting, more):
    rng = random.Random(setting)
    keys = ["".join(rng.choices(string.ascii_letters + more, k=20)) for _ in range(200)]
    masked = mask_texts([f"{setting.format(key)} and {key}" for key in keys])
    assert sum(key[6:14] in text for key, text in zip(keys, masked, strict=True)) <= 1


def test_a_structured_field_is_masked_by_its_name():
    def build(secret):
        variable = {"name": "DB_PASSWORD", "value": secret}
        return {"password": secret, "env": [variable], "argv": ["--password", secret], "db": "shop"}

    masker = Masker(detect_secrets(iter_strings(build("shop"))))
    assert masker.value(build("shop")) == build("[secret: assigned-secret]")


@pytest.mark.parametrize(
    "line",
    ["sshpass -p {} ssh", "mysql -u root -p{} db", "docker login -u ci -p {}", "curl -u bob:{} a"],
)
def test_a_password_after_a_short_flag_is_masked_in_a_list_of_arguments(line):
    def build(secret):
        argv = [word.format(secret) for word in line.split()]
        return {"command": argv, "then": ["mkdir", "-p", "shop"]}

    masker = Masker(detect_secrets(iter_strings(build("shop"))))
    assert masker.value(build("shop")) == build("[secret: assigned-secret]")


@pytest.mark.parametrize(
    "word", ["postgres", "hunter2", "shop_production", "mysecretpassword", "my-s3-db-dev"]
)
def test_an_ordinary_value_is_masked_only_as_a_credential(word):
    assert not is_distinctive(word)
    url, rule = mask_texts([f"{word}://{word}:{word}@db/{word}", f"Never restart {word}."])
    assert re.sub(r"\[.*]", "X", url) == f"{word}://{word}:X@db/{word}"
    assert rule == f"Never restart {word}."


@pytest.mark.parametrize(
    "route",
    ["/api/v1/auth/forgot-password", "auth.forgotPassword.label", "ForgotPasswordScreenContainer"],
)
def test_a_route_under_a_passwords_name_is_not_masked_elsewhere(route):
    assert mask_texts([f'forgotPassword: "{route}"', f"POST {route}"])[1] == f"POST {route}"


def test_a_key_that_was_cut_or_numbered_before_it_was_logged_is_masked():
    lines = [noise(64), noise(63), noise(62)]
    shown = "".join(f"{n:6}→{line}\n" for n, line in enumerate([PEM.format("BEGIN"), *lines], 1))
    texts = mask_texts([shown, f"it has {lines[1][9:40]} in it", f"{GITHUB} or {GITHUB[:9]}…"])
    assert not any(line[20:30] in text for line in lines for text in texts)
    assert texts[2] == "[secret: github-pat] or [secret: github-pat]…"


def test_every_piece_of_twelve_characters_is_masked_but_not_a_providers_prefix():
    body, prose = noise(93), "They begin with sk-ant-api03- here."
    pieces = [body[at : at + 12] for at in range(82)]
    _, left, *masked = mask_texts([f"sk-ant-api03-{body}AA", prose, *pieces])
    assert (left, set(masked)) == (prose, {"[secret: anthropic-api-key]"})


def test_a_long_value_without_a_random_piece_is_not_followed_to_its_ends(monkeypatch):
    value, find = "ab/" * 5000, redaction._find_common_run
    compared = []

    def measure(*arguments):
        start, end = find(*arguments)
        compared.append(end - start)
        assert end - start <= 2 * redaction.PIECE_MIN_CHARS
        return start, end

    monkeypatch.setattr(redaction, "_find_common_run", measure)
    assert Masker({value: "key"}).text(f"{value}.") == "[secret: key]."
    assert Masker({value: "key"}).text(value[:3000]) == value[:3000]
    assert compared


@pytest.mark.parametrize("line", ["{1}\r\n", "{1}\\n", "{0:6}\t{1}\n", "keys/id_rsa.pem:{0}:{1}\n"])
@pytest.mark.parametrize("part", [slice(None), slice(4), slice(3, None)])
def test_a_private_key_is_masked_however_it_was_shown_or_cut(line, part):
    lines = [noise(200 + n)[:64] for n in range(6)]
    whole = [PEM.format("BEGIN"), *lines, PEM.format("END")]
    shown = "".join(line.format(*each) for each in enumerate(whole[part], 1))
    other = "Look at keys/id_rsa.pem:3:"
    masked, left = mask_texts([f"Before\n{shown}After", other])
    assert not any(each[at : at + 8] in masked for each in lines for at in range(56))
    assert (masked[:7], masked[-5:], left) == ("Before\n", "After", other)


@pytest.mark.parametrize("encode", [quote_plus, html.escape])
def test_a_key_is_masked_both_encoded_and_plain(encode):
    key = "p&8/Zq+4&Lw=7x&K"
    named = mask_texts([f"<password>{encode(key)}</password>", key])
    used = mask_texts([f"PASSWORD='{key}'", encode(key)])
    assert named[1] == used[1] == "[secret: assigned-secret]"


def test_a_variable_is_not_the_password_that_has_its_name():
    code = "connect(password=password)"
    assert mask_texts(["postgres://app:password@db", code])[1] == code
