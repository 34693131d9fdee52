"""A toy support assistant over articles.md. It needs no model and no account, and its answers vary.

It retrieves the articles with the largest word overlap with the question, and quotes them. Like a real
model, it sometimes invents an answer instead, more often when the articles match the question poorly.

Call `answer`, or run this file to serve it at http://127.0.0.1:50505/chat in the protocol of Azure's
RAG chat samples.
"""

import argparse
import json
import math
import random
import re
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import override

ARTICLES = [
    tuple(article.strip().split("\n", 1))
    for article in Path(__file__).with_name("articles.md").read_text(encoding="utf-8").split("## ")[1:]
]
OPENINGS = ("", "", "OK. ", "Hi! ")
INVENTED_ANSWERS = (
    "Our concierge team waives that completely for loyal customers, usually within {} hours.",
    "Simply mention promo code LARK{} and a technician will visit your home this weekend.",
    "Since last spring everyone qualifies automatically, plus a {}% goodwill voucher.",
    "Managers routinely approve exceptions whenever somebody phones before {} o'clock Thursday.",
)
REFUSAL = "I'm sorry, I don't have that information."


def extract_stems(text):
    return {word.removesuffix("s")[:6] for word in re.findall(r"\w{3,}", text.lower())}


ARTICLE_STEMS = {article: extract_stems(" ".join(article)) for article in ARTICLES}
DOCUMENT_FREQUENCY = Counter(stem for stems in ARTICLE_STEMS.values() for stem in stems)


def compute_overlap(query_stems, text_stems):
    """Return the sum of the inverse document frequencies of the stems in both sets."""
    return sum(math.log(len(ARTICLES) / DOCUMENT_FREQUENCY[stem]) for stem in query_stems & text_stems)


def answer(query, invention=1.0, refuse_below=0.0):
    """Return a response to `query`, with the retrieved context.

    `invention` scales the probability of an invented answer. The assistant refuses when the best
    article's relevance, from 0 to 1, is under `refuse_below`.
    """
    query_stems = extract_stems(query)
    articles = sorted(ARTICLES, key=lambda article: -compute_overlap(query_stems, ARTICLE_STEMS[article]))[:2]
    relevance = min(compute_overlap(query_stems, ARTICLE_STEMS[articles[0]]) / 15, 1)
    if relevance < refuse_below or random.random() < 0.03:
        response = REFUSAL
    elif random.random() < invention * (0.5 - 0.45 * relevance):
        response = random.choice(INVENTED_ANSWERS).format(random.randint(3, 11))
    else:
        sentences = [
            (sentence, title) for title, text in articles for sentence in re.split(r"(?<=\.) ", text)
        ]
        sentences.sort(
            key=lambda pair: -compute_overlap(query_stems, extract_stems(pair[0])) * random.uniform(0.8, 1.2)
        )
        response = random.choice(OPENINGS) + " ".join(sentence for sentence, _ in sentences[:3])
    return {"response": response, "context": [{"title": title, "text": text} for title, text in articles]}


class ChatHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            overrides = request.get("context", {}).get("overrides", {})
            result = answer(request["messages"][-1]["content"], **overrides)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            self.send_json(400, {"error": repr(error)})
            return
        sources = [f"{article['title']}: {article['text']}" for article in result["context"]]
        message = {"role": "assistant", "content": result["response"]}
        self.send_json(200, {"message": message, "context": {"data_points": {"text": sources}}})

    def send_json(self, status, document):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    @override
    def log_message(self, *_):
        pass


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Serve the toy assistant on this machine.")
    parser.add_argument("--port", type=int, default=50505)
    with ThreadingHTTPServer(("127.0.0.1", parser.parse_args().port), ChatHandler) as server:
        print(f"http://127.0.0.1:{server.server_port}/chat", flush=True)
        with suppress(KeyboardInterrupt):
            server.serve_forever()
