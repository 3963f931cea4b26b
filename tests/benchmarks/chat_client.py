"""Makes calls with a context of constant size: `window` is one long chat, `users` many short."""

import json
import os
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

WINDOW_MESSAGES = 20
TURNS_OF_A_USER = 3


def main(kind, calls):
    connection, history = HTTPConnection(urlsplit(os.environ["OPENAI_BASE_URL"]).netloc), []
    for number in range(int(calls)):
        ended = kind == "users" and number % TURNS_OF_A_USER == 0
        history = [] if ended else history[-WINDOW_MESSAGES:]
        history.append({"role": "user", "content": f"Question {number}. " * 30})
        body = json.dumps({"model": "m", "messages": history})
        connection.request("POST", "/v1/chat/completions", body)
        history.append(json.load(connection.getresponse())["choices"][0]["message"])


if __name__ == "__main__":
    main(*sys.argv[1:])
